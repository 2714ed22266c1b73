//! The difference between two revisions of a Task's repository.

mod comparison;
mod files;
mod highlight;
mod rows;
mod words;

pub use self::comparison::{Comparison, ComparisonCache, Rebase};
pub use self::files::{ChangedFile, FileVersion};
pub use self::rows::{DiffPage, PageOptions, build_page};
