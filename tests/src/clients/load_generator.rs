//! A closed-loop load generator: each connection sends its next request when the last is answered.

use std::{
    io::{self, BufRead as _, BufReader, Read as _, Write as _},
    net::{SocketAddr, TcpStream},
    time::{Duration, Instant},
};

const CONNECTIONS: usize = 32;

pub struct Connection {
    reader: BufReader<TcpStream>,
    /// The server said so with its last reply.
    pub(crate) is_closing: bool,
}

#[derive(Clone, Copy, Default)]
pub struct Measured {
    pub per_second: f64,
    pub p99: Duration,
    pub failures: usize,
}

impl Connection {
    pub fn open(port: u16) -> Self {
        Self::to(([127, 0, 0, 1], port).into(), Duration::from_secs(20)).expect("the server listens")
    }

    /// `timeout` is for connecting, and then for each read.
    pub fn to(server: SocketAddr, timeout: Duration) -> io::Result<Self> {
        let stream = TcpStream::connect_timeout(&server, timeout)?;
        stream.set_nodelay(true)?;
        stream.set_read_timeout(Some(timeout))?;
        Ok(Self { reader: BufReader::new(stream), is_closing: false })
    }

    pub(crate) fn set_timeout(&self, timeout: Duration) -> io::Result<()> {
        self.reader.get_ref().set_read_timeout(Some(timeout))
    }

    pub fn into_stream(self) -> TcpStream {
        self.reader.into_inner()
    }

    /// The body of a 200.
    pub fn http(&mut self, request: &str) -> io::Result<Vec<u8>> {
        self.reader.get_mut().write_all(request.as_bytes())?;
        let (status, mut length, mut body) = (self.line()?, None, Vec::new());
        loop {
            let header = self.line()?;
            match header.strip_prefix("Content-Length: ").or_else(|| header.strip_prefix("content-length: "))
            {
                Some(number) => length = number.trim_end().parse().ok(),
                None if header.len() <= 2 => break,
                None => self.is_closing |= header == "Connection: close\r\n",
            }
        }
        if let Some(length) = length {
            body = self.bytes(length)?;
        } else {
            loop {
                let size = usize::from_str_radix(self.line()?.trim_end(), 16).map_err(io::Error::other)?;
                body.extend_from_slice(&self.bytes(size + 2)?[..size]);
                if size == 0 {
                    break;
                }
            }
        }
        if status.starts_with("HTTP/1.1 200") { Ok(body) } else { Err(io::Error::other(status)) }
    }

    /// One length-prefixed message each way, as ZooKeeper frames them.
    pub fn framed(&mut self, message: &[u8]) -> io::Result<Vec<u8>> {
        self.reader.get_mut().write_all(&prefixed(message))?;
        let mut length = [0; 4];
        self.reader.read_exact(&mut length)?;
        self.bytes(u32::from_be_bytes(length) as usize)
    }

    fn line(&mut self) -> io::Result<String> {
        let mut line = String::with_capacity(64);
        if self.reader.read_line(&mut line)? == 0 {
            Err(io::ErrorKind::UnexpectedEof.into())
        } else {
            Ok(line)
        }
    }

    fn bytes(&mut self, count: usize) -> io::Result<Vec<u8>> {
        let mut bytes = vec![0; count];
        self.reader.read_exact(&mut bytes).map(|()| bytes)
    }
}

pub fn prefixed(bytes: &[u8]) -> Vec<u8> {
    [&u32::try_from(bytes.len()).expect("a short message").to_be_bytes(), bytes].concat()
}

/// `step` makes one request, and gives `None` when it has none left to make. Only successes count.
pub fn measure(
    time: Duration,
    connect: impl Fn() -> Connection + Sync,
    step: impl Fn(&mut Connection) -> Option<io::Result<()>> + Sync,
) -> Measured {
    let connections: Vec<_> = (0..CONNECTIONS).map(|_| parking_lot::Mutex::new(connect())).collect();
    let began = Instant::now();
    let results = crate::clients::concurrent::at_once(&connections, |connection| {
        let (mut connection, mut times, mut failures) = (connection.lock(), Vec::new(), 0);
        while began.elapsed() < time {
            let sent = Instant::now();
            match step(&mut connection) {
                Some(Ok(())) => times.push(sent.elapsed()),
                Some(Err(_)) => (*connection, failures) = (connect(), failures + 1),
                None => break,
            }
        }
        (times, failures)
    });
    let took = began.elapsed();
    let failures = results.iter().map(|(_, failures)| failures).sum();
    Measured::of(failures, results.into_iter().flat_map(|(times, _)| times).collect(), took)
}

impl Measured {
    /// `times` are those of the successes in a run that `took` so long.
    pub(crate) fn of(failures: usize, mut times: Vec<Duration>, took: Duration) -> Self {
        let count = times.len();
        Self {
            per_second: f64::from(u32::try_from(count).unwrap_or(u32::MAX)) / took.as_secs_f64(),
            p99: if count == 0 { took } else { *times.select_nth_unstable(count * 99 / 100).1 },
            failures,
        }
    }
}

impl std::fmt::Display for Measured {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{:.0} ({:.1} ms)", self.per_second, self.p99.as_secs_f64() * 1000.0)?;
        if self.failures > 0 { write!(f, ", {} failed", self.failures) } else { Ok(()) }
    }
}
