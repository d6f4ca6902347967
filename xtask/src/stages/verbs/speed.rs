//! Selvedge beside rdma-core's own benchmarks, in interleaved rounds in one guest.

use anyhow::{Context, Result, ensure};

use super::{Place, quoted};
use crate::support::{BUILD_LIMIT, Run, Tools, cargo, target_dir};

const ROUNDS: usize = 5;

/// A peer's two sides, pinned as `selvedge bench` pins its own. Both peers use port 18515.
const PAIR: &str = r#"pair() {
    taskset -c 1 "$@" > /dev/null & server=$!
    for try in $(seq 600); do ss -Hltn 'sport = 18515' | grep -q . && break; sleep 0.1; done
    taskset -c 0 "$@" 127.0.0.1
    wait $server
}"#;

struct Row {
    name: &'static str,
    /// Arguments of `selvedge bench`, and the JSON field of the result.
    ours: (&'static str, &'static str),
    /// Prints the peer's figure, in the same unit.
    peer: &'static str,
    unit: (&'static str, f64),
    target: &'static str,
    is_met: fn(f64) -> bool,
}

const ROWS: [Row; 2] = [
    Row {
        name: "latency, 8 B",
        ours: ("latency --size 8", "latency_us"),
        peer: "ibv_srq_pingpong -g 1 -m 4096 -q 1 -s 8 -n 15000 | awk '/usec.iter/ { print $7 / 2 }'",
        unit: ("µs", 1.0),
        target: "at most 1.2",
        is_met: |ratio| ratio <= 1.2,
    },
    Row {
        name: "bandwidth, 1 MiB",
        ours: ("rate --size 1MiB", "bytes_per_s"),
        peer: "ib_read_bw -x 1 -F -s 1048576 -n 128 | awk '$1 == 1048576 { print $4 * 1048576 }'",
        unit: ("MB/s", 1e6),
        target: "at least 0.9",
        is_met: |ratio| ratio >= 0.9,
    },
];

/// Prints each row's medians, and fails if a target is missed.
pub fn compare(tools: &Tools) -> Result<()> {
    let guest = Place::prepare(tools, None)?;
    tools.debian(&["ibverbs-utils", "perftest"], "compare with rdma-core's benchmarks")?;
    cargo("build --release -p selvedge -p selvedge-provider").run(BUILD_LIMIT)?;
    let program = quoted(target_dir().join("release/selvedge"));
    let mut round = String::new();
    for (at, Row { ours: (test, _), peer, .. }) in ROWS.iter().enumerate() {
        let ours = format!("{program} bench {test} --transport verbs --seconds 0.7 --json");
        round += &format!("echo \"peer {at} $(pair {peer})\"\n");
        for (label, trusted) in [("ours", "all"), ("sealed", "none")] {
            round +=
                &format!("echo \"{label} {at} $(SELVEDGE_TRUSTED={trusted} {ours} | tail -1)\"\n");
        }
    }
    let output = guest.run(&format!("{PAIR}\n{}", round.repeat(ROUNDS)))?;

    let mut all_met = true;
    for (at, row) in ROWS.iter().enumerate() {
        let peer = figures(&output, &format!("peer {at} "), |text| text.parse().ok())?;
        let [ours, sealed] = ["ours", "sealed"].map(|label| {
            figures(&output, &format!("{label} {at} "), |text| {
                serde_json::from_str::<serde_json::Value>(text).ok()?[row.ours.1].as_f64()
            })
        });
        let (ours, sealed) = (ours?, sealed?);
        let ratio = median(std::array::from_fn(|round| ours[round] / peer[round]));
        let Row { name, unit: (unit, scale), target, .. } = row;
        let peer_name = row.peer.split(' ').next().unwrap_or_default();
        let [ours, sealed, peer] = [ours, sealed, peer].map(|rounds| median(rounds) / scale);
        println!(
            "{name}: {ours:.1} {unit}, {peer_name} {peer:.1} {unit}, ratio {ratio:.2} ({target}); encrypted {sealed:.1} {unit}"
        );
        all_met &= (row.is_met)(ratio);
    }
    ensure!(all_met, "a target was missed");
    Ok(())
}

fn figures(
    output: &str,
    label: &str,
    parse: impl Fn(&str) -> Option<f64>,
) -> Result<[f64; ROUNDS]> {
    let found: Vec<_> =
        output.lines().filter_map(|line| parse(line.strip_prefix(label)?)).collect();
    found.try_into().ok().with_context(|| format!("a round of `{label}` gave no figure"))
}

fn median(mut rounds: [f64; ROUNDS]) -> f64 {
    rounds.sort_by(f64::total_cmp);
    rounds[ROUNDS / 2]
}
