//! Counts the bytes of each call, and keeps those that go out within the budgets of their host, however many calls
//! send at once.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, OnceLock};

use net::lock;
use policy::OverBudget;
use profiles::{HostName, HostPattern, Hosts, Measure};

/// The bytes that have been sent under each entry, or are about to be.
#[derive(Default)]
pub struct UploadTotals(Mutex<BTreeMap<HostPattern, u64>>);

#[derive(Clone, Default)]
pub struct ByteCounter(Arc<CallBytes>);

#[derive(Default)]
struct CallBytes {
    total: AtomicU64,
    allowance: Option<Allowance>,
}

struct Allowance {
    totals: Arc<UploadTotals>,
    limits: Vec<(HostPattern, u64)>,
    /// By this call.
    taken: AtomicU64,
    refusal: OnceLock<OverBudget>,
}

impl UploadTotals {
    pub fn counter(self: &Arc<Self>, hosts: &Hosts, name: &HostName, port: u16) -> ByteCounter {
        let limits = hosts
            .budgets(name, port)
            .filter_map(|(entry, budget)| Some((entry.clone(), budget.limit(Measure::Upload)?)));
        let limits = Some(Vec::from_iter(limits)).filter(|limits| !limits.is_empty());
        let allowance = limits.map(|limits| Allowance {
            totals: Arc::clone(self),
            limits,
            taken: 0.into(),
            refusal: OnceLock::new(),
        });
        ByteCounter(Arc::new(CallBytes { total: 0.into(), allowance }))
    }
}

impl ByteCounter {
    /// Call it before that many more bytes are sent.
    pub fn reserve(&self, bytes: u64) -> Result<(), OverBudget> {
        let Some(Allowance { totals, limits, taken, refusal }) = &self.0.allowance else { return Ok(()) };
        let more = self.total().saturating_add(bytes).saturating_sub(taken.load(Ordering::Relaxed));
        let mut totals = lock(&totals.0);
        let is_short =
            |(entry, limit): &&(HostPattern, u64)| totals.get(entry).unwrap_or(&0).saturating_add(more) > *limit;
        if let Some((entry, limit)) = limits.iter().find(is_short).filter(|_| more > 0).cloned() {
            return Err(refusal
                .get_or_init(|| OverBudget { entry, measure: Measure::Upload, limit, is_uncountable: false })
                .clone());
        }
        limits.iter().for_each(|(entry, _)| *totals.entry(entry.clone()).or_default() += more);
        taken.fetch_add(more, Ordering::Relaxed);
        Ok(())
    }

    /// The budget that cut this call short, if one did.
    pub fn refusal(&self) -> Option<OverBudget> {
        self.0.allowance.as_ref()?.refusal.get().cloned()
    }

    pub fn add(&self, bytes: usize) {
        self.0.total.fetch_add(bytes as u64, Ordering::Relaxed);
    }

    pub fn total(&self) -> u64 {
        self.0.total.load(Ordering::Relaxed)
    }
}

/// What was reserved and never sent is given back.
impl Drop for CallBytes {
    fn drop(&mut self) {
        let Some(Allowance { totals, limits, taken, .. }) = &mut self.allowance else { return };
        let unsent = taken.get_mut().saturating_sub(*self.total.get_mut());
        let mut totals = lock(&totals.0);
        limits.iter().for_each(|(entry, _)| *totals.entry(entry.clone()).or_default() -= unsent);
    }
}
