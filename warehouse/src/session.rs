//! DataFusion, set up for plans that the binder made.

use std::sync::Arc;

use datafusion::execution::object_store::ObjectStoreUrl;
use datafusion::execution::runtime_env::RuntimeEnv;
use datafusion::execution::{SessionState, SessionStateBuilder};
use datafusion::physical_optimizer::optimizer::PhysicalOptimizer;
use datafusion::prelude::SessionConfig;

use crate::functions::percentile;
use crate::join_sides::JoinSides;

/// A session that optimizes, decodes and runs them. `for_tasks` makes plans to be cut into stages.
pub fn session(
    mut config: SessionConfig,
    runtime: Arc<RuntimeEnv>,
    for_tasks: bool,
) -> SessionState {
    // Scans bring their own parallelism, and dealing batches out would shuffle the lines.
    config.options_mut().optimizer.enable_round_robin_repartition = false;
    // DataFusion asks for a store before each scan. Ours uses none, and this one hides the host's files.
    runtime.register_object_store(
        ObjectStoreUrl::local_filesystem().as_ref(),
        Arc::new(object_store::memory::InMemory::new()),
    );
    let mut builder = SessionStateBuilder::new()
        .with_config(config)
        .with_runtime_env(runtime)
        .with_default_features();
    builder
        .aggregate_functions()
        .get_or_insert_default()
        .extend([true, false].map(percentile::counts));
    let mut rules = PhysicalOptimizer::new().rules;
    if let Some(place) = rules.iter().position(|rule| rule.name() == "join_selection") {
        rules.insert(place + 1, Arc::new(JoinSides { for_tasks }));
    }
    builder.with_physical_optimizer_rules(rules).build()
}
