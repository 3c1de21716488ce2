//! A simulated press with an OPC UA server, for `demo`.

use std::net::SocketAddr;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use opcua::server::address_space::Variable;
use opcua::server::diagnostics::NamespaceMetadata;
use opcua::server::node_manager::memory::{SimpleNodeManager, simple_node_manager};
use opcua::server::{Limits, ServerBuilder};
use opcua::types::{DataValue, NodeId, ObjectId, QualifiedName, Variant};
use tokio::net::TcpListener;

use crate::adapters::NO_PKI_DIR;

const NAMESPACE: &str = "urn:example:press";
const TAGS: [&str; 3] = ["Count", "Force", "Running"];
const STEP: Duration = Duration::from_millis(20);
const SAMPLING_MS_MIN: u8 = 10;
const STEPS_PER_STROKE: i64 = 100;
const PEAK_FORCE_KN: f64 = 250.0;

/// Serves the press, unsecured and read-only, until the future is dropped.
pub async fn serve(address: SocketAddr) -> Result<()> {
    let listener = (TcpListener::bind(address).await)
        .with_context(|| format!("the simulated PLC cannot listen on {address}"))?;
    serve_on(listener, |_| {}).await
}

fn builder(address: SocketAddr, adjust_limits: fn(&mut Limits)) -> ServerBuilder {
    let namespace = NamespaceMetadata { namespace_uri: NAMESPACE.into(), ..Default::default() };
    let mut builder = ServerBuilder::new_anonymous("Simulated press")
        .application_uri("urn:example:press:plc")
        .host(address.ip().to_string())
        .port(address.port())
        .pki_dir(NO_PKI_DIR)
        .subscription_poll_interval_ms((SAMPLING_MS_MIN / 2).into())
        .with_node_manager(simple_node_manager(namespace, "press"));
    let limits = &mut builder.limits_mut().subscriptions;
    limits.min_sampling_interval_ms = SAMPLING_MS_MIN.into();
    limits.min_publishing_interval_ms = SAMPLING_MS_MIN.into();
    adjust_limits(builder.limits_mut());
    builder
}

/// Like [`serve`], for a press with other limits.
pub async fn serve_on(listener: TcpListener, adjust_limits: fn(&mut Limits)) -> Result<()> {
    let (server, handle) =
        builder(listener.local_addr()?, adjust_limits).build().map_err(|error| anyhow!(error))?;
    // Connections run as tasks of their own, which end only with this token.
    let _stop_on_drop = handle.token().clone().drop_guard();
    let namespace = handle.get_namespace_index(NAMESPACE).context("the press has no namespace")?;
    let press = (handle.node_managers().get_of_type::<SimpleNodeManager>())
        .context("the press has no node manager")?;

    let nodes = TAGS.map(|name| NodeId::new(namespace, name));
    let variables = nodes.iter().zip(TAGS).zip(values_at(0)).map(|((node, name), value)| {
        Variable::new(node, QualifiedName::new(namespace, name), name, value)
    });
    let folder = ObjectId::ObjectsFolder.into();
    press.address_space().write().add_variables(variables.collect(), &folder);

    let run_press = async {
        let mut steps = tokio::time::interval(STEP);
        for count in 0..i64::MAX {
            steps.tick().await;
            let values = nodes.iter().zip(values_at(count));
            let values = values.map(|(node, value)| (node, None, DataValue::new_now(value)));
            press
                .set_values(handle.subscriptions(), values)
                .map_err(|status| status.to_string())?;
        }
        Ok(())
    };
    let ended = tokio::select! {
        ended = server.run_with(listener) => ended,
        ended = run_press => ended,
    };
    ended.map_err(|error| anyhow!("the simulated PLC stopped: {error}"))
}

/// In the order of [`TAGS`].
fn values_at(count: i64) -> [Variant; 3] {
    let stroke = (count % STEPS_PER_STROKE) as f64 / STEPS_PER_STROKE as f64;
    let force = PEAK_FORCE_KN * (stroke * std::f64::consts::PI).sin().powi(2);
    [count.into(), ((force * 10.0).round() / 10.0).into(), true.into()]
}
