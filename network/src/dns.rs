//! The gateway's name server.

use std::net::Ipv4Addr;
use std::sync::Arc;

use fcfaas_protocol::network::{HOST, HOST_NAME};
use simple_dns::rdata::RData;
use simple_dns::{
    CLASS, Name, OPCODE, Packet, PacketFlag, QTYPE, RCODE, ResourceRecord, SimpleDnsError, TYPE,
};
use tokio::io::DuplexStream;

use crate::function::Function;
use crate::names;
use crate::packet::Ends;
use crate::resolver::upstream::{MAX_DATAGRAM, read_message, write_message};
use crate::sandbox::Sandbox;

/// The TTL of every answer, since the host's resolver does not report the real one.
const TTL_SECONDS: u32 = 30;

pub(crate) fn serve_datagram(sandbox: &Arc<Sandbox>, ends: Ends, query: &[u8]) {
    let Ok(client) = sandbox.instance.dns_clients.clone().try_acquire_owned() else {
        return;
    };
    let served = sandbox.clone();
    let query = query[..query.len().min(MAX_DATAGRAM)].to_vec();
    let epoch = sandbox.writer.epoch();
    sandbox.instance.spawn(async move {
        let reply = answer(&served.function, query, MAX_DATAGRAM).await;
        if let Some(mut frame) = reply.and_then(|reply| ends.datagram(&reply)) {
            served.writer.send_reply(epoch, &mut frame);
        }
        drop(client);
    });
}

pub(crate) fn serve_stream(sandbox: &Arc<Sandbox>, mut stream: DuplexStream) {
    let Ok(client) = sandbox.instance.dns_clients.clone().try_acquire_owned() else {
        return;
    };
    let served = sandbox.clone();
    sandbox.instance.spawn(async move {
        while let Ok(query) = read_message(&mut stream).await
            && let Some(reply) = answer(&served.function, query, u16::MAX.into()).await
            && write_message(&mut stream, &reply).await.is_ok()
        {}
        drop(client);
    });
}

async fn answer(function: &Function, mut query: Vec<u8>, limit: usize) -> Option<Vec<u8>> {
    // Overwrite the header's counts, so that one question and no record is parsed.
    let counts = query.get_mut(4..12)?;
    counts.copy_from_slice(&[0, 1, 0, 0, 0, 0, 0, 0]);
    query.truncate(MAX_DATAGRAM);
    let query = match Packet::parse(&query) {
        Err(SimpleDnsError::InvalidQType(_)) => return not_implemented(&query),
        parsed => parsed.ok()?,
    };
    let question = query.questions.first()?;
    if query.has_flags(PacketFlag::RESPONSE) {
        return None;
    }
    let mut reply = Packet::new_reply(query.id());
    reply.set_flags(PacketFlag::RECURSION_DESIRED | PacketFlag::RECURSION_AVAILABLE);
    reply.questions.push(question.clone());

    let is_address = question.qtype == QTYPE::TYPE(TYPE::A);
    let found: Result<Vec<Ipv4Addr>, RCODE> = match plain_name(&question.qname) {
        _ if query.opcode() != OPCODE::StandardQuery => Err(RCODE::NotImplemented),
        None => Err(RCODE::NameError),
        Some(name) if name == HOST_NAME => Ok(is_address.then_some(HOST).into_iter().collect()),
        Some(name) if !function.firewall.may_resolve(&name) => {
            function.report(format!(
                "dns {name}: not on the function's allow-list; add {name} to --network"
            ));
            Err(RCODE::NameError)
        }
        Some(name) if is_address => (function.resolver.addresses(&name).await)
            .inspect(|addresses| function.firewall.learn(&name, addresses)),
        Some(_) if question.qtype == QTYPE::TYPE(TYPE::AAAA) => Ok(Vec::new()),
        Some(_) => match function.resolver.forward(question, query.id()).await {
            Some(forwarded) if forwarded.len() <= limit => return Some(forwarded),
            Some(_) => return truncated(reply),
            None => Err(RCODE::ServerFailure),
        },
    };
    match found {
        Ok(addresses) => reply.answers.extend(addresses.into_iter().map(|address| {
            let data = RData::A(address.into());
            ResourceRecord::new(question.qname.clone(), CLASS::IN, TTL_SECONDS, data)
        })),
        Err(code) => *reply.rcode_mut() = code,
    }
    let bytes = reply.build_bytes_vec_compressed().ok()?;
    if bytes.len() <= limit {
        Some(bytes)
    } else {
        truncated(reply)
    }
}

/// Builds the reply by hand, since `simple_dns` cannot represent a question of an unknown type.
fn not_implemented(query: &[u8]) -> Option<Vec<u8>> {
    const RESPONSE: u8 = 0x80;
    const OPCODE_AND_RECURSION_DESIRED: u8 = 0x79;
    const RECURSION_AVAILABLE: u8 = 0x80;
    let mut name_end = 12;
    while let length @ 1.. = *query.get(name_end)? {
        name_end += 1 + usize::from(length);
    }
    // The 5 bytes are the zero that ends the name, the type and the class.
    let mut reply = query.get(..name_end + 5)?.to_vec();
    if reply[2] & RESPONSE != 0 {
        return None;
    }
    reply[2] = RESPONSE | (reply[2] & OPCODE_AND_RECURSION_DESIRED);
    reply[3] = RECURSION_AVAILABLE | RCODE::NotImplemented as u8;
    Some(reply)
}

/// Tells the client to ask again over TCP.
fn truncated(mut reply: Packet) -> Option<Vec<u8>> {
    reply.answers.clear();
    reply.set_flags(PacketFlag::TRUNCATION);
    reply.build_bytes_vec().ok()
}

/// Refuses labels with dots and the like, which the firewall and a server would read differently.
fn plain_name(name: &Name) -> Option<String> {
    let labels: Vec<_> = name.as_bytes().collect();
    if labels.is_empty() || !labels.iter().all(|label| names::is_label(label)) {
        return None;
    }
    String::from_utf8(labels.join(&b'.').to_ascii_lowercase()).ok()
}
