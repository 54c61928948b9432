//! Sits between one replica and ZooKeeper, and pauses or fails single operations.
//!
//! Later requests overtake a paused one. A real server never allows that within a session, so this is
//! the harsher case of a write that lands late from an earlier session.

use std::{
    collections::{HashMap, HashSet},
    io,
    net::SocketAddr,
    sync::Arc,
    time::Duration,
};

use kms_sidecar::tokens::Clock;
use parking_lot::Mutex;
use tokio::{
    io::{AsyncReadExt as _, AsyncWriteExt as _, BufReader},
    net::{
        TcpListener, TcpStream,
        tcp::{OwnedReadHalf, OwnedWriteHalf},
    },
    sync::mpsc,
};
use tokio_util::sync::CancellationToken;

use super::within;

const EVENT_XID: i32 = -1;
const NO_AUTH: i32 = -102;
/// Of a reply that holds only a node's `Stat`.
const STAT_REPLY_BYTES: usize = 84;
const MODIFICATION_TIME: std::ops::Range<usize> = 40..48;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Op {
    Create,
    Update,
    Delete,
    Read,
    List,
    Sync,
    Watch,
    /// A comparison of clocks, which reads and writes the root.
    Clock,
    Other,
}

impl Op {
    fn of(request: &[u8]) -> Self {
        match word(request, 4) {
            // These end in a flag that asks for a watch.
            3 | 4 | 8 | 12 if request.ends_with(&[1]) => Self::Watch,
            4 | 5 if request[12..][..word(request, 8).unsigned_abs() as usize].ends_with(b"/ZKDTSMRoot") => {
                Self::Clock
            }
            // 14 is a transaction, and ours hold only creates.
            1 | 14 | 15 => Self::Create,
            2 => Self::Delete,
            4 | 22 => Self::Read,
            5 => Self::Update,
            8 | 12 => Self::List,
            9 => Self::Sync,
            106 => Self::Watch,
            _ => Self::Other,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    PauseRequest,
    PauseReply,
    /// The connection ends before the server has the request.
    LoseRequest,
    /// The connection ends after the server has applied it.
    LoseReply,
    Refuse,
}

/// Catches one request.
#[derive(Clone)]
pub struct Trap {
    op: Op,
    path_part: &'static str,
    fault: Fault,
    triggered: CancellationToken,
    released: CancellationToken,
    answered: CancellationToken,
}

impl Trap {
    pub async fn triggered(&self) {
        within("the trap is triggered", self.triggered.cancelled()).await;
    }

    /// Returns once the server has dealt with the request.
    pub async fn release(&self) {
        self.released.cancel();
        within("the server answers", self.answered.cancelled()).await;
    }

    fn pause(self, frame: Vec<u8>, onward: &mpsc::UnboundedSender<Vec<u8>>) {
        let onward = onward.clone();
        self.triggered.cancel();
        tokio::spawn(async move {
            self.released.cancelled().await;
            let _ = onward.send(frame);
        });
    }
}

#[derive(Default)]
struct State {
    traps: Vec<Trap>,
    counts: HashMap<Op, usize>,
    partitioned: bool,
    drop_events: bool,
    reply_delay: Duration,
    expire_session: bool,
    server_clock: Option<Clock>,
    connections: CancellationToken,
}

#[derive(Clone)]
pub struct Proxy {
    pub address: SocketAddr,
    state: Arc<Mutex<State>>,
}

impl Proxy {
    pub async fn start(server: SocketAddr) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let proxy = Self { address: listener.local_addr().unwrap(), state: Arc::default() };
        let accepting = proxy.clone();
        tokio::spawn(async move {
            while let Ok((client, _)) = listener.accept().await {
                let state = accepting.state.lock();
                if !state.partitioned {
                    let relay = accepting.clone().relay(client, server);
                    tokio::spawn(state.connections.clone().run_until_cancelled_owned(relay));
                }
            }
        });
        proxy
    }

    pub fn trap(&self, op: Op, path_part: &'static str, fault: Fault) -> Trap {
        let [triggered, released, answered] = std::array::from_fn(|_| CancellationToken::new());
        let trap = Trap { op, path_part, fault, triggered, released, answered };
        self.state.lock().traps.push(trap.clone());
        trap
    }

    pub fn count(&self, op: Op) -> usize {
        self.state.lock().counts.get(&op).copied().unwrap_or(0)
    }

    /// Keeps the replica's cache behind, as a slow watch would.
    pub fn drop_events(&self) {
        self.state.lock().drop_events = true;
    }

    /// Makes the server take this long over each reply.
    pub fn slow_down(&self, delay: Duration) {
        self.state.lock().reply_delay = delay;
    }

    /// Makes the server seem to date its writes by this clock.
    pub fn set_server_clock(&self, clock: Clock) {
        self.state.lock().server_clock = Some(clock);
    }

    fn cut(&self) {
        std::mem::take(&mut self.state.lock().connections).cancel();
    }

    pub fn partition(&self) {
        self.state.lock().partitioned = true;
        self.cut();
    }

    pub fn heal(&self) {
        let mut state = self.state.lock();
        (state.partitioned, state.drop_events) = (false, false);
        state.traps.clear();
    }

    pub fn expire_session(&self) {
        self.state.lock().expire_session = true;
        self.cut();
    }

    async fn relay(self, client: TcpStream, server: SocketAddr) -> io::Result<()> {
        let (from_client, to_client) = split(client)?;
        let (from_server, to_server) = split(TcpStream::connect(server).await?)?;
        let (caught, clock_requests) = (Mutex::default(), Mutex::default());
        tokio::select! {
            result = self.requests(from_client, &to_server, &to_client, &caught, &clock_requests) => result,
            result = self.replies(from_server, &to_client, &caught, &clock_requests) => result,
        }
    }

    async fn requests(
        &self,
        mut from: Source,
        server: &Sink,
        client: &Sink,
        caught: &Caught,
        clock_requests: &Mutex<HashSet<i32>>,
    ) -> io::Result<()> {
        let mut handshake = read_frame(&mut from).await?;
        if std::mem::take(&mut self.state.lock().expire_session) {
            // The server answers a wrong session password as it answers an expired session.
            handshake[28] ^= 0xff;
        }
        let _ = server.send(handshake);
        loop {
            let request = read_frame(&mut from).await?;
            if Op::of(&request) == Op::Clock {
                clock_requests.lock().insert(word(&request, 0));
            }
            let Some(trap) = self.catch(&request) else {
                let _ = server.send(request);
                continue;
            };
            caught.lock().insert(word(&request, 0), trap.clone());
            match trap.fault {
                Fault::PauseRequest => trap.pause(request, server),
                Fault::PauseReply | Fault::LoseReply => drop(server.send(request)),
                Fault::LoseRequest => {
                    trap.triggered.cancel();
                    return Ok(());
                }
                Fault::Refuse => {
                    let _ = client.send([&request[..4], &[0; 8], &NO_AUTH.to_be_bytes()].concat());
                    trap.triggered.cancel();
                }
            }
        }
    }

    fn catch(&self, request: &[u8]) -> Option<Trap> {
        let op = Op::of(request);
        let mut state = self.state.lock();
        *state.counts.entry(op).or_default() += 1;
        let names = |part: &str| request.windows(part.len()).any(|text| text == part.as_bytes());
        let index = state.traps.iter().position(|trap| trap.op == op && names(trap.path_part))?;
        Some(state.traps.remove(index))
    }

    async fn replies(
        &self,
        mut from: Source,
        client: &Sink,
        caught: &Caught,
        clock_requests: &Mutex<HashSet<i32>>,
    ) -> io::Result<()> {
        let _ = client.send(read_frame(&mut from).await?);
        loop {
            let mut reply = read_frame(&mut from).await?;
            let is_stat = clock_requests.lock().remove(&word(&reply, 0)) && reply.len() == STAT_REPLY_BYTES;
            if let Some(clock) = self.state.lock().server_clock.as_ref().filter(|_| is_stat) {
                reply[MODIFICATION_TIME].copy_from_slice(&clock().to_be_bytes());
            }
            let delay = self.state.lock().reply_delay;
            if !delay.is_zero() {
                tokio::time::sleep(delay).await;
            }
            let xid = word(&reply, 0);
            let trap = caught.lock().remove(&xid);
            match trap.inspect(|trap| trap.answered.cancel()) {
                Some(trap) if trap.fault == Fault::PauseReply => trap.pause(reply, client),
                Some(trap) if trap.fault == Fault::LoseReply => {
                    trap.triggered.cancel();
                    return Ok(());
                }
                _ if xid == EVENT_XID && self.state.lock().drop_events => {}
                _ => drop(client.send(reply)),
            }
        }
    }
}

type Source = BufReader<OwnedReadHalf>;
type Sink = mpsc::UnboundedSender<Vec<u8>>;
/// The traps that hold a request of this connection, by its xid.
type Caught = Mutex<HashMap<i32, Trap>>;

fn split(stream: TcpStream) -> io::Result<(Source, Sink)> {
    stream.set_nodelay(true)?;
    let (reader, writer) = stream.into_split();
    let (sink, frames) = mpsc::unbounded_channel();
    tokio::spawn(write_frames(writer, frames));
    Ok((BufReader::new(reader), sink))
}

async fn write_frames(
    mut to: OwnedWriteHalf,
    mut frames: mpsc::UnboundedReceiver<Vec<u8>>,
) -> io::Result<()> {
    while let Some(frame) = frames.recv().await {
        to.write_all(&[&u32::try_from(frame.len()).unwrap().to_be_bytes()[..], &frame].concat()).await?;
    }
    Ok(())
}

async fn read_frame(from: &mut Source) -> io::Result<Vec<u8>> {
    let mut frame = vec![0; from.read_u32().await? as usize];
    from.read_exact(&mut frame).await?;
    Ok(frame)
}

fn word(frame: &[u8], offset: usize) -> i32 {
    i32::from_be_bytes(frame[offset..offset + 4].try_into().unwrap())
}
