//! Checking values without making a GPU wait.

use crate::backend::Site;
use crate::call::Call;
use crate::{DType, Error, ErrorKind, Result, Tensor};

impl Tensor {
    /// Fails with `rule` unless all of these bools are true. It looks up an index that is out of range otherwise, so a
    /// GPU reports the fault at its next read, with `rule` in place of an op's name.
    pub(crate) fn require(&self, rule: &'static str) -> Result<()> {
        let index = self.all(..)?.logical_not()?.cast(DType::I32)?.evaluated()?;
        let _call = Call::resume(Site { op: rule, ..Site::current() }, false);
        match index.gather(0, &index) {
            Err(error) if error.kind() == ErrorKind::Index => Err(Error::new(ErrorKind::InvalidArgument, rule)),
            other => other.map(drop),
        }
    }
}
