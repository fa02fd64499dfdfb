//! Plans a query against the catalog.

use std::ops::ControlFlow;
use std::sync::{Arc, LazyLock};

use datafusion::arrow::datatypes::DataType;
use datafusion::common::TableReference;
use datafusion::config::ConfigOptions;
use datafusion::datasource::provider_as_source;
use datafusion::error::Result as PlanResult;
use datafusion::functions_aggregate::planner::AggregateFunctionPlanner;
use datafusion::logical_expr::planner::{ContextProvider, ExprPlanner};
use datafusion::logical_expr::{
    AggregateUDF, HigherOrderUDF, LogicalPlan, ScalarUDF, TableSource, WindowUDF,
};
use datafusion::sql::planner::SqlToRel;
use datafusion::sql::sqlparser::ast::{self, Query, visit_relations};
use kerf_protocol::Result;
use kerf_scan::{Column, Source};

use super::Planner;
use crate::catalog::{Partition, TableName};
use crate::failure::{carry, explain};
use crate::functions::{self, AGGREGATES, BORROWED, HiveOperators};
use crate::hiveql::table_name;
use crate::read::TextTable;

/// The names that a query reads from. Some may be of its own WITH clauses.
pub fn tables(query: &Query, database: &str) -> Vec<TableName> {
    let mut names = Vec::new();
    let _ = visit_relations(query, |name| {
        let parts: Vec<&str> =
            name.0.iter().filter_map(|part| Some(part.as_ident()?.value.as_str())).collect();
        match parts[..] {
            [table] => names.extend(table_name(database, table)),
            [database, table] => names.extend(table_name(database, table)),
            _ => {}
        }
        ControlFlow::<()>::Continue(())
    });
    names
}

impl Planner<'_> {
    pub(super) fn query(&self, query: Box<Query>) -> Result<LogicalPlan> {
        SqlToRel::new(self)
            .sql_statement_to_plan(ast::Statement::Query(query))
            .map_err(|error| explain(&error))
    }

    fn text_table(&self, name: &TableName) -> Result<TextTable> {
        let table = self.catalog.table(name)?;
        let partitions = match table.partitioned_by.is_empty() {
            true => vec![Partition { values: Vec::new(), location: table.location }],
            false => self
                .catalog
                .list(&name.partitions_prefix())?
                .into_iter()
                .map(|(_, partition)| partition)
                .collect(),
        };
        let columns = table.columns.into_iter().enumerate();
        let columns = columns.map(|(field, column)| Column {
            name: column.name,
            source: Source::Field(field),
            kind: column.kind,
        });
        Ok(TextTable {
            layout: table.layout,
            columns: columns.collect(),
            partitioned_by: table.partitioned_by,
            partitions,
            required: None,
        })
    }
}

impl ContextProvider for Planner<'_> {
    fn get_table_source(&self, name: TableReference) -> PlanResult<Arc<dyn TableSource>> {
        let table = table_name(name.schema().unwrap_or(self.database), name.table())
            .and_then(|name| self.text_table(&name));
        Ok(provider_as_source(Arc::new(table.map_err(carry)?)))
    }

    fn get_expr_planners(&self) -> &[Arc<dyn ExprPlanner>] {
        static PLANNERS: LazyLock<[Arc<dyn ExprPlanner>; 2]> =
            LazyLock::new(|| [Arc::new(HiveOperators), Arc::new(AggregateFunctionPlanner)]);
        &*PLANNERS
    }

    fn get_function_meta(&self, name: &str) -> Option<Arc<ScalarUDF>> {
        functions::ours(name).or_else(|| {
            self.session.scalar_functions().get(name).filter(|_| BORROWED.contains(&name)).cloned()
        })
    }

    fn get_aggregate_meta(&self, name: &str) -> Option<Arc<AggregateUDF>> {
        self.session.aggregate_functions().get(name).filter(|_| AGGREGATES.contains(&name)).cloned()
    }

    fn get_higher_order_meta(&self, _: &str) -> Option<Arc<HigherOrderUDF>> {
        None
    }

    fn get_window_meta(&self, _: &str) -> Option<Arc<WindowUDF>> {
        None
    }

    fn get_variable_type(&self, _: &[String]) -> Option<DataType> {
        None
    }

    fn options(&self) -> &ConfigOptions {
        self.session.config_options()
    }

    // These serve only the message about an unknown function, which the parser has refused by now.

    fn udf_names(&self) -> Vec<String> {
        Vec::new()
    }

    fn higher_order_function_names(&self) -> Vec<String> {
        Vec::new()
    }

    fn udaf_names(&self) -> Vec<String> {
        Vec::new()
    }

    fn udwf_names(&self) -> Vec<String> {
        Vec::new()
    }
}
