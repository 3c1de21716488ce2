use std::net::IpAddr;
use std::time::UNIX_EPOCH;

use super::certificate::DAY;
use super::decisions::pending;
use super::offers::{CLIENTS_MAX, CLIENTS_OF_ONE_ADDRESS_MAX};
use super::*;

const ACCEPT: Ruling = Ruling::Accept { allow_expired: false };

fn year(year: u16) -> Date {
    format!("{year}-01-01T00:00:00Z").try_into().unwrap()
}

/// Valid from 2020 to 2030.
fn certificate(number: u8) -> Certificate {
    Certificate {
        thumbprint: format!("abcdef{}", hex::encode([number; 17])),
        subject: format!("CN={number}"),
        issuer: format!("CN={number}"),
        uri: None,
        hosts: Vec::new(),
        not_before: year(2020),
        not_after: year(2030),
        der: vec![number],
    }
}

fn offer(peer: Peer, number: u8) -> Offer {
    Offer { node: "a".into(), peer, certificate: certificate(number), since: year(2027) }
}

fn press() -> Peer {
    Peer::Plc { source: Some("press".into()), url: "opc.tcp://press".into() }
}

fn client(host: u8) -> Peer {
    Peer::Client { address: IpAddr::from([10, 0, 0, host]) }
}

fn trusting_the_press(allow_expired: bool) -> Table {
    let entry = Entry {
        state: State::Trusted,
        allow_expired,
        offered_by: [press()].into(),
        ..pending(Kind::Plc, &certificate(1), year(2027))
    };
    let decisions = [(decision_key(Kind::Plc, &certificate(1)), entry)].into();
    Table { decisions, ..Table::default() }
}

#[test]
fn trust_is_for_one_certificate_of_one_kind_within_its_dates() {
    let (table, pinned) = (trusting_the_press(false), certificate(1));
    assert_eq!(table.refusal(Kind::Plc, &pinned, year(2027)), None);
    assert_eq!(table.refusal(Kind::Client, &pinned, year(2027)), Some(Reason::Unknown));
    let same_thumbprint = Certificate { der: vec![9], ..certificate(1) };
    assert_eq!(table.refusal(Kind::Plc, &same_thumbprint, year(2027)), Some(Reason::Unknown));
    for wrong in [1970, 2099].map(year) {
        assert_eq!(table.refusal(Kind::Plc, &pinned, wrong), Some(Reason::Dates));
        assert_eq!(trusting_the_press(true).refusal(Kind::Plc, &pinned, wrong), None);
    }
}

#[test]
fn strangers_fill_only_their_own_share_of_the_list() {
    let mut table = Table::default();
    let mut list = |key: String, offer: Offer| {
        table.has_room_for(&key, &offer) && (table.offers.insert(key, offer), true).1
    };
    let of_one = (0..100).filter(|n| list(n.to_string(), offer(client(1), *n))).count();
    assert_eq!(of_one, CLIENTS_OF_ONE_ADDRESS_MAX);
    assert!(!list("0".into(), offer(client(2), 0)), "a listed one is not written again");
    let of_many = (100..200).filter(|n| list(n.to_string(), offer(client(*n), *n))).count();
    assert_eq!(of_one + of_many, CLIENTS_MAX);
    assert!(list("press".into(), offer(press(), 1)));
    assert!(!list("press".into(), offer(press(), 1)));
    assert!(list("press".into(), offer(press(), 2)), "a PLC's new certificate replaces its last");
}

#[test]
fn a_name_picks_one_certificate_or_says_why_not() {
    let mut table = trusting_the_press(false);
    table.offers.insert("press".into(), offer(press(), 2));
    let choose = |name: &str, ruling, now| {
        let chosen = table.choose(&Choice::Named(name.into()), None, ruling, year(now));
        chosen.map(|entry| entry.certificate.der[0]).map_err(|error| error.to_string())
    };
    assert_eq!(choose("press", ACCEPT, 2027), Ok(2));
    assert_eq!(choose("AB:CD:EF:01", Ruling::Reject, 2027), Ok(1));
    assert!(choose("press", Ruling::Reject, 2027).unwrap_err().contains("2 entries"));
    assert!(choose("abcdef", ACCEPT, 2027).unwrap_err().contains("2 entries"));
    assert!(choose("abc", ACCEPT, 2027).unwrap_err().contains("at least 6 digits"));
    assert!(choose("press", ACCEPT, 2031).unwrap_err().contains("--allow-expired"));
    assert_eq!(choose("press", Ruling::Accept { allow_expired: true }, 2031), Ok(2));
}

#[test]
fn an_expiry_is_announced_three_months_ahead_unless_it_has_an_exception() {
    let (table, start) = (trusting_the_press(false), year(2029));
    assert_eq!(table.expiries(start.plus(DAY * 274)), [""; 0]);
    let warning = &table.expiries(start.plus(DAY * 276))[0];
    assert!(warning.contains("source press") && warning.contains("expires on 2030-01-01"));
    assert_eq!(trusting_the_press(true).expiries(year(2031)), [""; 0]);
}

#[test]
fn our_certificates_hold_by_a_wrong_clock_and_by_a_right_one() {
    for clock in [UNIX_EPOCH.into(), year(2027), year(2099), year(9999)] {
        let (from, to) = validity(clock, LIFETIME);
        assert!(from <= year(2000) && to > year(2035) && to > clock, "{clock}: {from} to {to}");
    }
}
