//! From an address and the environment to all that a login needs, by libpq's rules.

mod encryption;
mod files;
mod parameters;
mod url;

use std::{
    fmt,
    net::IpAddr,
    num::NonZeroU16,
    path::{Path, PathBuf},
    time::Duration,
};

pub use encryption::Transport;
use files::PasswordFile;
pub use parameters::Environment;
use parameters::{Parameters, invalid};
use secrecy::{ExposeSecret, SecretString};
use tokio_postgres::{Config, config::ChannelBinding};
use waybill_core::{Endpoint, Result};

const DEFAULT_PORT: u16 = 5432;
const DEFAULT_CONNECT_SECONDS: i64 = 15;
/// Where Debian and Red Hat put the server's socket, and where PostgreSQL's own build does.
const SOCKET_FOLDERS: [&str; 2] = ["/var/run/postgresql", "/tmp"];

pub struct Address {
    /// Never empty.
    pub hosts: Vec<Host>,
    pub database: String,
    /// The startup message, and whether the channel must be bound.
    pub login: Config,
    /// The way to try over TCP, and the one to fall back on.
    pub transports: (Transport, Option<Transport>),
    pub wanted: Wanted,
    pub connect_timeout: Duration,
    pub keepalive: Option<Keepalive>,
}

pub struct Host {
    /// A host name, an IP address or a socket's folder.
    pub name: String,
    /// Where to connect, in place of looking the name up.
    pub ip: Option<IpAddr>,
    pub port: u16,
    pub password: Option<SecretString>,
}

/// Which of several hosts will do: `target_session_attrs`.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Wanted {
    Any,
    ReadWrite,
    ReadOnly,
    Primary,
    Standby,
    PreferStandby,
}

pub struct Keepalive {
    pub idle: Duration,
    pub interval: Duration,
    pub count: u32,
}

impl Address {
    /// The address comes first, then its service, then the variables.
    pub fn resolve(endpoint: &Endpoint, environment: &Environment) -> Result<Self> {
        let mut parameters = url::parse(endpoint.address.expose_secret())?;
        files::fill_from_service(&mut parameters, environment)?;
        parameters.fill_from(environment);
        parameters.refuse_unsupported()?;

        let user = match parameters.get("user") {
            Some(user) => user.to_owned(),
            None => whoami::username().map_err(|_| invalid("user", "given, since this user has no name"))?,
        };
        let database = parameters.get("dbname").unwrap_or(&user).to_owned();
        let mut hosts = hosts(&parameters)?;
        if parameters.get("password").is_none() {
            let path = parameters.get("passfile").map(|path| endpoint.base_dir.join(path));
            let file =
                path.or(environment.in_home(".pgpass")).map(|path| PasswordFile::read(&path)).unwrap_or_default();
            for host in &mut hosts {
                let find = |name: &str| file.find([name, &host.port.to_string(), &database, &user]);
                host.password =
                    find(&host.name).or_else(|| SOCKET_FOLDERS.contains(&&*host.name).then(|| find("localhost"))?);
            }
        }
        let transports = match hosts.iter().all(|host| host.socket().is_some()) {
            true => (Transport::Plain, None),
            false => encryption::transports(&parameters, environment, &endpoint.base_dir)?,
        };
        let connect_timeout = match parameters.number("connect_timeout")?.unwrap_or(DEFAULT_CONNECT_SECONDS) {
            ..=0 => Duration::MAX,
            seconds => Duration::from_secs(seconds.unsigned_abs()),
        };
        let (login, wanted) = (login(&parameters, &user, &database)?, wanted(&parameters)?);
        Ok(Self { hosts, database, login, transports, wanted, connect_timeout, keepalive: keepalive(&parameters)? })
    }
}

/// With no user name or secret.
impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let hosts: Vec<_> = self.hosts.iter().map(|host| host.to_string().replace('/', "%2F")).collect();
        write!(f, "postgres://{}/{}", hosts.join(","), self.database)
    }
}

impl Host {
    /// The path of its Unix socket, if it is reached by one.
    pub fn socket(&self) -> Option<PathBuf> {
        (self.ip.is_none() && self.name.starts_with('/')).then(|| socket_in(&self.name, self.port))
    }
}

impl fmt::Display for Host {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.name.contains(':') {
            true => write!(f, "[{}]:{}", self.name, self.port),
            false => write!(f, "{}:{}", self.name, self.port),
        }
    }
}

fn socket_in(folder: &str, port: u16) -> PathBuf {
    Path::new(folder).join(format!(".s.PGSQL.{port}"))
}

fn hosts(parameters: &Parameters) -> Result<Vec<Host>> {
    let [names, ips, ports] = ["host", "hostaddr", "port"].map(|key| parameters.items(key));
    let count = names.len().max(ips.len()).max(1);
    if !names.is_empty() && !ips.is_empty() && names.len() != ips.len() {
        return Err(invalid("hostaddr", "one IP address for each host"));
    }
    if ports.len() > 1 && ports.len() != count {
        return Err(invalid("port", "one port, or one for each host"));
    }
    let host = |at: usize| {
        let [name, ip, port] = [names.get(at), ips.get(at), ports.get(at).or(ports.first())]
            .map(|item| item.copied().filter(|text| !text.is_empty()));
        let port = port.map_or(Ok(DEFAULT_PORT), |port| port.parse().map(NonZeroU16::get));
        let port = port.map_err(|_| invalid("port", "a number from 1 to 65535"))?;
        let local = || SOCKET_FOLDERS.into_iter().find(|folder| socket_in(folder, port).exists());
        Ok(Host {
            name: name.or(ip).or_else(local).unwrap_or(SOCKET_FOLDERS[0]).to_owned(),
            ip: ip.map(str::parse).transpose().map_err(|_| invalid("hostaddr", "an IP address"))?,
            port,
            password: parameters.get("password").map(SecretString::from),
        })
    };
    (0..count).map(host).collect()
}

fn login(parameters: &Parameters, user: &str, database: &str) -> Result<Config> {
    use ChannelBinding::{Disable, Prefer, Require};
    let binding =
        parameters.choice("channel_binding", &[("disable", Disable), ("prefer", Prefer), ("require", Require)])?;
    let name = parameters.get("application_name").or(parameters.get("fallback_application_name"));
    let mut login = Config::new();
    login.user(user).dbname(database).application_name(name.unwrap_or("waybill"));
    login.channel_binding(binding.unwrap_or(Prefer));
    if let Some(options) = parameters.get("options") {
        login.options(options);
    }
    Ok(login)
}

fn wanted(parameters: &Parameters) -> Result<Wanted> {
    let choices = [
        ("any", Wanted::Any),
        ("read-write", Wanted::ReadWrite),
        ("read-only", Wanted::ReadOnly),
        ("primary", Wanted::Primary),
        ("standby", Wanted::Standby),
        ("prefer-standby", Wanted::PreferStandby),
    ];
    Ok(parameters.choice("target_session_attrs", &choices)?.unwrap_or(Wanted::Any))
}

/// By default a peer that has vanished is noticed within two minutes, where the system would take hours.
fn keepalive(parameters: &Parameters) -> Result<Option<Keepalive>> {
    let setting = |key: &str, default: u32| -> Result<u32> {
        Ok(parameters.number(key)?.filter(|value| *value > 0).unwrap_or(default))
    };
    let keepalive = Keepalive {
        idle: Duration::from_secs(setting("keepalives_idle", 60)?.into()),
        interval: Duration::from_secs(setting("keepalives_interval", 10)?.into()),
        count: setting("keepalives_count", 6)?,
    };
    Ok((parameters.number("keepalives")? != Some(0)).then_some(keepalive))
}
