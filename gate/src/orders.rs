//! The gate's main loop: it does what the supervisor orders, each order in a task of its own.

use std::io;
use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::time::{Duration, Instant};

use http::Version;
use http::header::CONTENT_TYPE;
use http_body_util::BodyExt;
use ipc::{Base64, GateOrder, Inspection, IssuedPermit, NetworkCall, RemoteError};
use ledger::Payload;
use net::BoxError;
use serde::Serialize;
use tokio::io::AsyncWriteExt;

use crate::approved::Replay;
use crate::inspect::inspect;
use crate::protocols::McpProxy;
use crate::request::{Endpoint, HttpRequest, derive, fields_of};
use crate::supervisor::{Inbox, Received, into_stream};
use crate::{Gate, MAX_CONNECTIONS, entrances, lookup, permit, push};

const LINGER: Duration = Duration::from_millis(100);

pub async fn obey(mut gate: Arc<Gate>) -> io::Result<()> {
    let supervisor = Arc::clone(&gate.supervisor);
    tokio::spawn(async move { supervisor.write_backlog().await });
    let mut inbox = Inbox::default();
    while let Some(Received { id, order, mut descriptors }) = gate.supervisor.next_order(&mut inbox).await? {
        let own = Arc::clone(&gate);
        match order {
            Err(error) => gate.supervisor.reply(id, &Err::<(), _>(error)),
            Ok(GateOrder::Serve(entrance)) => {
                if let Err(error) = entrances::serve(own, entrance, descriptors.pop()) {
                    gate.supervisor.report(&format!("a connection was closed: {error}"));
                }
            }
            Ok(GateOrder::RelayMcp { server, settings }) => {
                answer(&gate, id, async move { Ok(McpProxy::relay(&own, server, settings, descriptors).await?) })
            }
            Ok(GateOrder::Inspect { method, payload, derives_operations }) => {
                answer(&gate, id, inspect_stored(own, method, payload.into(), derives_operations))
            }
            Ok(GateOrder::InspectTool { message: Base64(message) }) => answer(&gate, id, async move {
                let proxy = own.stdio.get().cloned().ok_or(RemoteError::NotPermitted)?;
                tokio::task::spawn_blocking(move || proxy.inspect(&message)).await?
            }),
            Ok(GateOrder::Observe { url, headers }) => {
                answer(&gate, id, async move { Ok(lookup::observe(&own, url, &headers).await?) })
            }
            Ok(GateOrder::CheckPush { payload }) => {
                answer(&gate, id, async move { Ok(push::compare_refs(&own, &payload.into()).await?) })
            }
            Ok(GateOrder::Execute { call, permit }) => {
                answer(&gate, id, execute(own, *call, *permit, descriptors.pop()))
            }
            Ok(GateOrder::Regrant(grants)) => gate = own.regrant(*grants),
            Ok(GateOrder::NameContainers(names)) => net::lock(&gate.names).containers = names,
            Ok(GateOrder::Stop) => {
                tokio::select! {
                    () = connections_end(&gate) => break,
                    // Their calls still need the supervisor's replies.
                    _ = gate.supervisor.next_order(&mut inbox) => break,
                }
            }
        }
    }
    Ok(())
}

/// Every client has gone by now. A connection that one left behind gets a moment to reach its record.
async fn connections_end(gate: &Gate) {
    let since = Instant::now();
    tokio::task::yield_now().await;
    while gate.connections.available_permits() < MAX_CONNECTIONS && since.elapsed() < LINGER {
        tokio::time::sleep(Duration::from_millis(1)).await;
    }
}

fn answer<T: Serialize>(gate: &Gate, id: u64, work: impl Future<Output = Result<T, BoxError>> + Send + 'static) {
    let supervisor = Arc::clone(&gate.supervisor);
    tokio::spawn(async move {
        let result = work.await.map_err(RemoteError::failed);
        supervisor.reply(id, &result);
    });
}

/// By the same steps as a client's request.
async fn inspect_stored(
    gate: Arc<Gate>,
    method: Option<String>,
    payload: Payload,
    derives_operations: bool,
) -> Result<Inspection, BoxError> {
    let mut request = HttpRequest::from_payload(method.as_deref(), &payload)?;
    let endpoint = Endpoint::of(request.inner.uri(), &gate.hosts)?;
    let mut call = endpoint.call(&gate.hosts);
    if !derives_operations {
        call.operations = payload.operations;
    }
    if endpoint.is_http {
        derive(&request.inner, &mut call);
        inspect(&gate, &mut request, &mut call, true).await;
    }
    Ok(Inspection { call: (&call).into(), fields: fields_of(&request.inner, &payload.body) })
}

async fn execute(
    gate: Arc<Gate>,
    call: NetworkCall,
    issued: IssuedPermit,
    output: Option<OwnedFd>,
) -> Result<(), BoxError> {
    let permitted = permit::accept(&gate, &call.under(&gate.hosts), issued).map(Option::unwrap_or_default);
    let mut output = into_stream(output)?;
    let method = permitted.approval().and_then(|approval| approval.method.clone()).unwrap_or_default();
    let replay = Replay::of(permitted, &method).await?.adapt(|HttpRequest { inner: request, .. }| {
        if request.headers().get(CONTENT_TYPE).is_some_and(|kind| kind.as_bytes().starts_with(b"application/grpc")) {
            *request.version_mut() = Version::HTTP_2;
        }
    });
    let first_line =
        |error: crate::forward::ForwardError| error.to_string().lines().next().unwrap_or_default().to_owned();
    let mut body = replay.send(&gate, None).await.map_err(first_line)?.into_body();
    while let Some(frame) = body.frame().await {
        let frame = frame.map_err(|cause| format!("its reply was cut short: {cause}"))?;
        output.write_all(frame.data_ref().map_or(&[], |data| data)).await?;
    }
    Ok(())
}
