//! Logging: `defmt` on bare metal, `log` on hosts, nothing when neither feature is on.

macro_rules! warn {
    ($format:literal $(, $argument:expr)* $(,)?) => {{
        #[cfg(all(feature = "defmt", target_os = "none"))]
        defmt::warn!($format $(, $argument)*);
        #[cfg(feature = "log")]
        log::warn!($format $(, $argument)*);
        $(let _ = &$argument;)*
    }};
}

macro_rules! info {
    ($format:literal $(, $argument:expr)* $(,)?) => {{
        #[cfg(all(feature = "defmt", target_os = "none"))]
        defmt::info!($format $(, $argument)*);
        #[cfg(feature = "log")]
        log::info!($format $(, $argument)*);
        $(let _ = &$argument;)*
    }};
}

macro_rules! debug {
    ($format:literal $(, $argument:expr)* $(,)?) => {{
        #[cfg(all(feature = "defmt", target_os = "none"))]
        defmt::debug!($format $(, $argument)*);
        #[cfg(feature = "log")]
        log::debug!($format $(, $argument)*);
        $(let _ = &$argument;)*
    }};
}
