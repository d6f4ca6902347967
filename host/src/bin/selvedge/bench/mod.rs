//! `selvedge bench`.
//!
//! The leader sends a [`Plan`] to a listener: its own child or thread, or a process on another
//! machine. Each then opens a fresh endpoint as its [`Side`], and both run the same pattern for as
//! many steps as the leader says. Only the leader keeps time.

mod buffers;
mod chatter;
mod idle;
mod meeting;
mod pages;
mod patterns;
mod plan;
mod process;
mod report;
mod side;
mod timing;

use selvedge::{Address, Config, TransportKind};

use self::plan::Plan;
use self::process::{Child, Cores};
use self::report::Figures;
use self::side::Side;
use crate::cli::{Bench, Test, Transport};
use crate::{Result, config_for, say};

const TABLE_SIZES: [usize; 8] = [8, 64, 512, 4 << 10, 16 << 10, 64 << 10, 1 << 20, 4 << 20];

pub fn run(args: &Bench) -> Result {
    let (config, cores) = (config(args)?, Cores::allowed()?);
    process::allow_many_files();
    if let Some(name) = &args.listen {
        let name = name.as_deref().map(str::parse).transpose()?;
        return meeting::listen(args, &config, name, &cores);
    }

    let plan = |test, size| Plan::new(args, test, size);
    let first = plan(args.test.unwrap_or(Test::Latency), args.size)?;
    let mut children = Vec::new();
    let followers = match &args.connect {
        Some(address) => vec![address.parse()?],
        None if args.conditions.threads => {
            let threads =
                (0..first.followers()).map(|_| meeting::listen_in_thread(&config, &cores));
            threads.collect::<Result<_>>()?
        }
        None => {
            for _ in 0..first.followers() {
                children.push(Child::start(args.transport)?);
            }
            children.iter().map(|child| child.address).collect()
        }
    };
    let measure = |plan| lead(plan, &config, &followers, &cores);

    if args.test.is_some() {
        let figures = measure(first)?;
        return say(if args.json { figures.json() } else { figures.sentence() });
    }
    let sizes = args.size.map_or(TABLE_SIZES.into(), |size| vec![size]);
    for (row, size) in sizes.into_iter().enumerate() {
        let latency = measure(plan(Test::Latency, Some(size))?)?;
        let rate = measure(plan(Test::Rate, Some(size))?)?;
        if args.json {
            say(format_args!("{}\n{}", latency.json(), rate.json()))?;
            continue;
        }
        if row == 0 {
            say(latency.heading())?;
        }
        say(report::row(&latency, &rate))?;
    }
    Ok(())
}

/// The default settings, but for who can reach the endpoints.
fn config(args: &Bench) -> Result<Config> {
    let mut config = config_for(args.transport)?;
    let is_set = |variable| std::env::var_os(variable).is_some_and(|value| !value.is_empty());
    let is_local = args.child || (args.listen.is_none() && args.connect.is_none());
    if is_local && args.transport != Some(Transport::Verbs) && !is_set("SELVEDGE_IFACE") {
        config.set("iface", "lo")?;
    }
    // A listener cannot know which transport it will be asked for.
    if args.listen.is_some()
        && !is_local
        && args.transport.is_none()
        && !is_set("SELVEDGE_TRANSPORTS")
    {
        let others = TransportKind::ALL.iter().filter(|kind| !config.transports.contains(kind));
        config.transports.extend(others.collect::<Vec<_>>());
    }
    Ok(config)
}

fn lead(plan: Plan, config: &Config, followers: &[Address], cores: &Cores) -> Result<Figures> {
    let mut side = Side::open(plan, config, true, cores)?;
    for follower in followers {
        meeting::invite(&mut side, follower)?;
    }
    let route = side.endpoint.route(side.peers[0]).ok_or("the other process has gone")?;
    let timed = timing::take_part(&mut side)?;
    Ok(Figures::new(plan, route.transport, timed))
}
