//! What a function's author should know about being rewound.

use std::net::{SocketAddr, SocketAddrV4};

use fcfaas_protocol::Runtime;
use fcfaas_protocol::network::{API_PORT, GATEWAY};
use fcfaas_rewind::CutConnection;

use crate::{credentials, runtime_api};

/// Their clients reconnect by themselves, or the agent does it for them.
const OWN_SERVICES: [SocketAddrV4; 3] = [
    runtime_api::ADDRESS,
    credentials::ADDRESS,
    SocketAddrV4::new(GATEWAY, API_PORT),
];

pub(crate) fn for_checkpoint(runtime: Runtime, cut: &[CutConnection]) -> Vec<String> {
    let hook = match runtime {
        Runtime::Python3 => "in fcfaas_before_request",
        Runtime::Nodejs => "in fcfaasBeforeRequest",
        Runtime::Provided => "when an event has the header Lambda-Runtime-Fcfaas-Reseed",
    };
    let connections = (cut.iter())
        .map(|cut| SocketAddr::new(cut.peer.ip().to_canonical(), cut.peer.port()))
        .filter(|peer| !OWN_SERVICES.map(SocketAddr::V4).contains(peer))
        .map(|peer| {
            format!(
                "the connection to {peer} that init opened is closed in every request: \
                 use a pool that reconnects, reconnect {hook}, or choose `caller` or `none` \
                 isolation and make the connection in a request"
            )
        });
    let generators = (runtime == Runtime::Provided).then(|| {
        "a rewind repeats the output of random generators that init seeded: \
         reseed them in each request, or use getrandom"
            .to_owned()
    });
    connections.chain(generators).collect()
}
