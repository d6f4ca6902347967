//! The contenders: a program, and the settings that choose its transport.
//!
//! Selvedge is never tuned. A peer runs again with each setting that can make it faster.
//! All traffic stays on loopback.

use super::clients::Program;

type Env = &'static [(&'static str, &'static str)];

#[derive(Clone, Copy)]
pub struct Stack {
    pub label: &'static str,
    pub program: Program,
    pub args: &'static str,
    pub env: Env,
}

impl Stack {
    const fn new(label: &'static str, program: Program, args: &'static str, env: Env) -> Self {
        Self { label, program, args, env }
    }

    /// The same stack, doing the job another way.
    pub const fn variant(self, label: &'static str, args: &'static str) -> Self {
        Self { label, args, ..self }
    }
}

/// Given to every contender, before its own settings.
pub const LOOPBACK: Env = &[
    ("SELVEDGE_IFACE", "lo"),
    ("UCX_NET_DEVICES", "lo"),
    ("FI_TCP_IFACE", "lo"),
    ("FI_UDP_IFACE", "lo"),
    ("MC_TCP_BIND_ADDRESS", "127.0.0.1"),
    ("GLOO_SOCKET_IFNAME", "lo"),
];

/// Variables that start like these would move a contender off its defaults.
pub const SETTINGS: [&str; 9] =
    ["GLOO_", "NIXL_", "MC_", "SELVEDGE_", "UCX_", "FI_", "OMPI_MCA_", "PRTE_MCA_", "MPIR_CVAR_"];

pub const SHM: Stack = Stack::new("Selvedge", Program::Selvedge, "--transport shm", &[]);
pub const SHAREABLE: Stack =
    SHM.variant("Selvedge, shareable buffers", "--transport shm --shareable");
/// With every default transport on, of which it chooses shared memory.
pub const DEFAULTS: Stack = SHM.variant("Selvedge", "");
pub const TCP: Stack = SHM.variant("Selvedge", "--transport tcp");
pub const UDP: Stack = SHM.variant("Selvedge", "--transport udp");
/// What encryption costs is the gap to these.
pub const CLEAR_TCP: Stack =
    Stack { label: "Selvedge, trusted", env: &[("SELVEDGE_TRUSTED", "lo")], ..TCP };
pub const CLEAR_UDP: Stack = Stack { args: UDP.args, ..CLEAR_TCP };

macro_rules! libfabric {
    ($provider:literal) => {
        Stack::new(
            concat!("libfabric ", $provider),
            Program::Libfabric,
            concat!("--provider ", $provider),
            &[("FI_PROVIDER", $provider)],
        )
    };
}

pub const FI_SHM: Stack = libfabric!("shm");
/// Long messages go through shared buffers, and not by cross-memory attach.
pub const FI_SHM_NO_CMA: Stack = Stack {
    label: "libfabric shm, no CMA",
    env: &[("FI_PROVIDER", "shm"), ("FI_SHM_DISABLE_CMA", "1")],
    ..FI_SHM
};
pub const FI_SM2: Stack = libfabric!("sm2");
pub const FI_TCP: Stack = libfabric!("tcp");
pub const FI_RXM: Stack = libfabric!("tcp;ofi_rxm");
pub const FI_RXD: Stack = libfabric!("udp;ofi_rxd");
pub const FI_SHM_READ_BACK: Stack =
    FI_SHM.variant("libfabric shm, read back", "--provider shm --variant read-back");
pub const FI_SELVEDGE: Stack = Stack { program: Program::Provider, ..libfabric!("selvedge") };

/// UCX's other way to watch `mmap` takes 0.4 s to start, which is ten times a sample.
const QUICK_START: (&str, &str) = ("UCX_MEM_MMAP_HOOK_MODE", "reloc");

pub const UCX_SHM: Stack =
    Stack::new("UCX", Program::Ucx, "", &[("UCX_TLS", "sm,self"), QUICK_START]);
/// As [`FI_SHM_NO_CMA`].
pub const UCX_NO_CMA: Stack =
    Stack::new("UCX, no CMA", Program::Ucx, "", &[("UCX_TLS", "posix,self"), QUICK_START]);
pub const UCX_TCP: Stack = Stack::new("UCX", Program::Ucx, "", &[("UCX_TLS", "tcp")]);
/// Writes and atomics touch the target's memory directly. UCX 1.22 still asks the target for
/// reads. `cma` is left out because UCX would prefer it, and it is slower here.
pub const UCX_DIRECT: Stack = Stack { label: "UCX, mapped and unchecked", ..UCX_MAPPED };
pub const UCX_MAPPED: Stack =
    Stack::new("UCX, mapped", Program::Ucx, "--variant mapped", &[("UCX_TLS", "posix,self")]);
pub const PERFTEST_SHM: Stack = Stack::new("ucx_perftest", Program::Perftest, "", UCX_SHM.env);
pub const PERFTEST_TCP: Stack = Stack { env: UCX_TCP.env, ..PERFTEST_SHM };

pub const NIXL: Stack = Stack::new("NIXL", Program::Pages, "--provider nixl", &[]);
pub const NIXL_TCP: Stack = Stack { env: UCX_TCP.env, ..NIXL };
pub const MOONCAKE: Stack =
    Stack::new("Mooncake", Program::Pages, "--provider mooncake", &[("MC_FORCE_TCP", "1")]);

pub const PYTHON: Stack = Stack::new("Selvedge", Program::PythonPages, "--provider selvedge", &[]);
pub const PYTHON_TCP: Stack = Stack { env: &[("SELVEDGE_TRANSPORTS", "tcp")], ..PYTHON };

/// `torchrun` gives each of several ranks one thread too.
pub const PYTORCH: Stack =
    Stack::new("Selvedge", Program::PyTorch, "--backend selvedge", &[("OMP_NUM_THREADS", "1")]);
pub const GLOO: Stack = PYTORCH.variant("Gloo", "--backend gloo");
/// Each rank's threads then take turns on one core, and wake each other sooner.
pub const GLOO_BOUND: Stack = PYTORCH.variant("Gloo, bound to cores", "--backend gloo --bind");

pub const CACHE_LINE: Stack = Stack::new("one cache line", Program::Memory, "", &[]);
pub const MEMCPY: Stack = CACHE_LINE.variant("memcpy", "");
pub const BARE_TCP: Stack = Stack::new("bare socket", Program::Socket, "--provider tcp", &[]);
pub const BARE_UDP: Stack = BARE_TCP.variant("bare socket", "--provider udp");

/// Debian's Open MPI, which alone has the headers that the components need, under `selvedge run`.
pub const COMPONENTS: Stack = Stack::new("Open MPI on Selvedge", Program::Components, "", &[]);
pub const OPEN_MPI_ON_PROVIDER: Stack = Stack::new(
    "Open MPI on the provider",
    Program::OpenMpi,
    "",
    &[
        ("OMPI_MCA_pml", "cm"),
        ("OMPI_MCA_mtl", "ofi"),
        ("OMPI_MCA_mtl_ofi_provider_include", "selvedge"),
        ("OMPI_MCA_btl", "self"),
        ("FI_PROVIDER", "selvedge"),
    ],
);
const OWN_STACK: Env =
    &[("OMPI_MCA_pml", "ob1"), ("OMPI_MCA_btl", "self,vader"), ("OMPI_MCA_osc", "^ucx")];
macro_rules! open_mpi_on_ucx {
    ($label:literal, $transports:literal) => {
        Stack::new(
            $label,
            Program::OpenMpi,
            "",
            &[
                ("OMPI_MCA_pml", "ucx"),
                ("OMPI_MCA_osc", "ucx"),
                ("OMPI_MCA_btl", "self"),
                ("OMPI_MCA_pml_ucx_tls", "any"),
                ("OMPI_MCA_pml_ucx_devices", "any"),
                ("UCX_TLS", $transports),
                QUICK_START,
            ],
        )
    };
}
/// Open MPI's other stacks.
pub const OPEN_MPI: [Stack; 3] = [
    Stack::new("Open MPI's own", Program::OpenMpi, "", OWN_STACK),
    Stack::new("Debian's Open MPI's own", Program::DebianOpenMpi, "", OWN_STACK),
    open_mpi_on_ucx!("Open MPI on UCX", "sm,self"),
];
/// As [`FI_SHM_NO_CMA`].
pub const OPEN_MPI_NO_CMA: Stack = open_mpi_on_ucx!("Open MPI on UCX, no CMA", "posix,self");

/// MPICH on Selvedge, then on its other stacks. `NOLOCAL` turns its own shared memory off.
pub const MPICH: [Stack; 3] = [
    Stack::new(
        "MPICH on Selvedge",
        Program::Mpich,
        "",
        &[("MPIR_CVAR_CH4_NETMOD", "ofi"), ("MPIR_CVAR_NOLOCAL", "1"), ("FI_PROVIDER", "selvedge")],
    ),
    Stack::new(
        "MPICH's own",
        Program::Mpich,
        "",
        &[("MPIR_CVAR_CH4_NETMOD", "ucx"), ("UCX_TLS", "sm,self")],
    ),
    Stack::new(
        "MPICH on UCX",
        Program::Mpich,
        "",
        &[("MPIR_CVAR_CH4_NETMOD", "ucx"), ("MPIR_CVAR_NOLOCAL", "1"), ("UCX_TLS", "sm,self")],
    ),
];
