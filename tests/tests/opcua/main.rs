//! The OPC UA server and client, against asyncua and a mock PLC.

mod browse;
mod client;
mod doctor;
mod first_hour;
mod import;
mod plc_security;
mod redundancy;
mod security;
mod server;
mod structures;
