//! An open endpoint, as the Python objects that use it share it. Closing it closes it for them all.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};

use pyo3::prelude::*;
use selvedge::{Address, AsyncEndpoint, Config, Endpoint, ErrorKind};
use selvedge_linux::os::Origin;

use crate::detached::{detach, lock};
use crate::error::Fault;
use crate::loan::Tensors;

/// Names and values, as in `Config::set`.
pub type Settings = Vec<(String, String)>;

pub fn parse_address(text: &str) -> Result<Address, Fault> {
    Ok(text.parse::<Address>()?)
}

/// Opens a plain endpoint, with the environment's settings and then these.
pub fn open(settings: &Settings, name: Option<&str>) -> Result<Endpoint, Fault> {
    let mut config = Config::from_env()?;
    settings.iter().try_for_each(|(name, value)| config.set(name, value))?;
    Ok(match name {
        Some(name) => Endpoint::listen(&config, &parse_address(name)?)?,
        None => Endpoint::with_config(&config)?,
    })
}

pub struct Handle {
    /// Empty once it is closed.
    endpoint: Mutex<Option<AsyncEndpoint>>,
    has_driver: Mutex<bool>,
    origin: Origin,
    trusts_tensors: AtomicBool,
}

impl Handle {
    pub fn new(endpoint: AsyncEndpoint, has_driver: bool) -> Arc<Self> {
        let (endpoint, has_driver) = (Some(endpoint).into(), has_driver.into());
        Arc::new(Self {
            endpoint,
            has_driver,
            origin: Origin::here(),
            trusts_tensors: false.into(),
        })
    }

    pub fn trust_tensors(&self) {
        self.trusts_tensors.store(true, Ordering::Relaxed);
    }

    pub fn tensors(&self) -> Tensors {
        if self.trusts_tensors.load(Ordering::Relaxed) { Tensors::Trusted } else { Tensors::Held }
    }

    /// Comes before any lock is taken, since a forked child may find one held for ever.
    pub fn owned(&self) -> Result<(), Fault> {
        if self.origin.is_inherited() { Err(Fault::inherited()) } else { Ok(()) }
    }

    pub fn get(&self) -> Result<AsyncEndpoint, Fault> {
        self.owned()?;
        lock(&self.endpoint).clone().ok_or_else(|| ErrorKind::Closed.into())
    }

    /// Lends the endpoint to `action`, detached from the interpreter.
    pub fn with<T: Send>(
        &self,
        py: Python<'_>,
        action: impl FnOnce(&AsyncEndpoint) -> Result<T, Fault> + Send,
    ) -> PyResult<T> {
        // Another thread may close it meanwhile.
        Ok(detach(py, || action(&self.get()?).map_err(|it| self.get().err().unwrap_or(it)))?)
    }

    /// Has its futures woken while no thread waits for them.
    pub fn drive(&self) -> Result<(), Fault> {
        self.owned()?;
        let mut has_driver = lock(&self.has_driver);
        if !*has_driver && let Ok(endpoint) = self.get() {
            endpoint.add_thread()?;
            *has_driver = true;
        }
        Ok(())
    }

    /// Waits a bounded time for sends, ends all other work, and takes every buffer back from peers.
    pub fn close(&self) {
        if let Some(endpoint) = self.owned().ok().and_then(|()| lock(&self.endpoint).take()) {
            // It fails only if it is closed already.
            let _ = endpoint.with(|it| {
                let id = it.id();
                it.close_endpoint(id)
            });
        }
    }
}
