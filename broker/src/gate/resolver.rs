//! The stub resolver. It answers every name itself and asks nobody, so a lookup carries nothing out.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use hickory_proto::op::{Message, MessageType, Metadata, OpCode, ResponseCode};
use hickory_proto::rr::{RData, Record, RecordType};
use profiles::HostName;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpStream, UdpSocket};

use super::Gate;
use crate::lock;

const TIME_TO_LIVE: u32 = 60;
const PAUSE_AFTER_ERROR: Duration = Duration::from_millis(50);

pub async fn serve_udp(gate: Arc<Gate>, socket: UdpSocket) {
    let mut query = [0; 1500];
    loop {
        match socket.recv_from(&mut query).await {
            Ok((length, asker)) => {
                if let Some(reply) = answer(&gate, &query[..length]) {
                    // The asker may have gone.
                    let _ = socket.send_to(&reply, asker).await;
                }
            }
            Err(_) => tokio::time::sleep(PAUSE_AFTER_ERROR).await,
        }
    }
}

pub async fn converse(gate: Arc<Gate>, mut stream: TcpStream) -> io::Result<()> {
    let _place = gate.connections.try_acquire().map_err(io::Error::other)?;
    loop {
        let mut query = vec![0; stream.read_u16().await?.into()];
        stream.read_exact(&mut query).await?;
        let reply = answer(&gate, &query).ok_or(io::ErrorKind::InvalidData)?;
        stream.write_all(&[&(reply.len() as u16).to_be_bytes(), &reply[..]].concat()).await?;
    }
}

fn answer(gate: &Gate, query: &[u8]) -> Option<Vec<u8>> {
    let query = Message::from_vec(query).ok().filter(|query| query.metadata.message_type == MessageType::Query)?;
    let mut reply = Message::response(query.metadata.id, OpCode::Query);
    reply.metadata = Metadata::response_from_request(&query.metadata);
    reply.metadata.recursion_available = true;
    match (query.metadata.op_code, &query.queries[..]) {
        (OpCode::Query, [question]) => {
            // Any odd byte in a label, a dot included, comes out escaped and so is no host name.
            match question.name().to_ascii().parse::<HostName>() {
                Ok(name) if question.query_type() == RecordType::A => {
                    let address = RData::A(lock(&gate.names).address_of(name).into());
                    reply.add_answer(Record::from_rdata(question.name().clone(), TIME_TO_LIVE, address));
                }
                Ok(_) => {}
                Err(_) => reply.metadata.response_code = ResponseCode::NXDomain,
            }
            reply.add_query(question.clone());
        }
        _ => reply.metadata.response_code = ResponseCode::NotImp,
    }
    reply.to_vec().ok()
}
