//! Carries kerf's errors through DataFusion, and words DataFusion's own for the user.

use datafusion::error::DataFusionError;
use kerf_protocol::{Error, ErrorKind};

pub fn carry(error: Error) -> DataFusionError {
    DataFusionError::External(Box::new(error))
}

pub fn explain(error: &DataFusionError) -> Error {
    let root = error.find_root();
    if let DataFusionError::External(cause) = root
        && let Some(ours) = cause.downcast_ref::<Error>()
    {
        return ours.clone();
    }
    let message = root.message().split_whitespace().collect::<Vec<_>>().join(" ");
    match root {
        DataFusionError::ResourcesExhausted(_) => {
            tracing::info!("{message}");
            out_of_memory()
        }
        DataFusionError::NotImplemented(_) => Error::invalid(format!("not supported: {message}")),
        DataFusionError::IoError(_) => Error::new(ErrorKind::Io, message),
        _ => Error::invalid(message),
    }
}

pub trait Explained<T> {
    fn explained(self) -> Result<T, Error>;
}

impl<T> Explained<T> for Result<T, DataFusionError> {
    fn explained(self) -> Result<T, Error> {
        self.map_err(|error| explain(&error))
    }
}

/// What a job fails with when it cannot spill enough.
pub fn out_of_memory() -> Error {
    Error::invalid(
        "the job needs more memory than a datanode gives to jobs; raise `job_memory` in its configuration, or for a join SET hive.auto.convert.join=false",
    )
}
