//! Asks an outside security key service for a group's keys.

use std::time::Duration;

use anyhow::{Result, anyhow, bail};
use opcua::types::{CallMethodRequest, MethodId, ObjectId, StatusCode, Variant};
use plantmesh_core::plant::{KeyService, Security, SecurityGroup, Source};
use plantmesh_core::security_groups::Grant;

use super::plc::{Connection, Dialer};

/// The service is trusted and logged in to as a PLC is, under the group's name. A session lasts for
/// one call.
pub async fn pull(dialer: &Dialer, group: &SecurityGroup, service: &KeyService) -> Result<Grant> {
    let (name, url) = (&group.name, &service.endpoint);
    let source = Source {
        name: name.clone(),
        security: Security::SignAndEncrypt,
        user: service.user.clone(),
        password_secret: service.password_secret.clone(),
        ..Source::default()
    };
    // Some services count the current key among those requested.
    let arguments = vec![name.as_str().into(), 0_u32.into(), (group.future_keys + 1).into()];
    let request = CallMethodRequest {
        object_id: ObjectId::PublishSubscribe.into(),
        method_id: MethodId::PublishSubscribe_GetSecurityKeys.into(),
        input_arguments: Some(arguments),
    };
    let connection = Connection::open(dialer, &source, url).await?;
    let answer = connection.session.call(vec![request]).await;
    connection.close().await;
    let answer = answer.map(|results| results.into_iter().next().unwrap_or_default());
    match answer.as_ref().map_or_else(|error| error.status(), |answer| answer.status_code) {
        status if status.is_good() => {}
        StatusCode::BadNotFound => {
            bail!("{url} has no security group {name}; add it there, or correct `name`")
        }
        StatusCode::BadUserAccessDenied => bail!(
            "{url} does not give this cell the keys (BadUserAccessDenied); allow its certificate \
             or its user there"
        ),
        status => {
            bail!("{url} did not give the keys ({status}); check that it is a security key service")
        }
    }
    let outputs = answer.ok().and_then(|answer| answer.output_arguments).unwrap_or_default();
    grant(&outputs).ok_or_else(|| {
        anyhow!("{url} gave a malformed answer; check that it is a security key service")
    })
}

fn grant(outputs: &[Variant]) -> Option<Grant> {
    use Variant::{Array, ByteString, Double, String, UInt32};
    let [String(policy), UInt32(first_token), Array(keys), Double(left), Double(lifetime)] =
        outputs
    else {
        return None;
    };
    let key = |key: &Variant| match key {
        ByteString(key) => Some(key.as_ref().to_vec()),
        _ => None,
    };
    let span = |milliseconds: f64| Duration::try_from_secs_f64(milliseconds / 1e3).ok();
    Some(Grant {
        policy_uri: policy.as_ref().to_owned(),
        first_token: *first_token,
        keys: keys.values.iter().map(key).collect::<Option<_>>()?,
        // A service that is late with its rotation may give a negative time.
        time_to_next_key: span(left.max(0.0))?,
        key_lifetime: span(*lifetime)?,
    })
}
