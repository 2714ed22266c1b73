//! `-o`: the ways of printing objects other than a table.

use std::io::Write;
use std::str::FromStr;

use anyhow::{Context, Error, Result, bail};
use execbro_client::Template;
use execbro_resources::files::to_yaml;
use serde_json::{Value, json};

use crate::output::print;

#[derive(Clone)]
pub enum Format {
    Json,
    Yaml,
    Wide,
    Name,
    Path(Template),
    Columns(Vec<(String, Template)>),
}

impl FromStr for Format {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let column = |column: &str| {
            let (title, path) = column.split_once(':').context("write each column as TITLE:.PATH")?;
            Ok((title.to_owned(), Template::from_field(path)?))
        };
        Ok(match text.split_once('=').unwrap_or((text, "")) {
            ("json", "") => Self::Json,
            ("yaml", "") => Self::Yaml,
            ("wide", "") => Self::Wide,
            ("name", "") => Self::Name,
            ("jsonpath", template) if !template.is_empty() => Self::Path(template.parse()?),
            ("custom-columns", columns) => Self::Columns(columns.split(',').map(column).collect::<Result<_>>()?),
            _ => bail!("expected json, yaml, wide, name, jsonpath=TEMPLATE or custom-columns=TITLE:.PATH,..."),
        })
    }
}

impl Format {
    pub fn is_document(&self) -> bool {
        matches!(self, Self::Json | Self::Yaml | Self::Path(_))
    }

    /// One object as it is if `is_single`, and otherwise a List.
    pub fn print(&self, mut items: Vec<Value>, is_single: bool) -> Result<()> {
        let document = match items.as_mut_slice() {
            [item] if is_single => item.take(),
            _ => {
                let mut list =
                    json!({"apiVersion": "v1", "items": [], "kind": "List", "metadata": {"resourceVersion": ""}});
                list["items"] = items.into();
                list
            }
        };
        let mut stdout = std::io::stdout();
        match self {
            Self::Yaml => stdout.write_all(to_yaml(&document).map_err(Error::msg)?.as_bytes())?,
            // Programs get the exact stored text; a terminal gets it without escape codes.
            Self::Path(template) if std::io::IsTerminal::is_terminal(&stdout) => {
                print(template.render(&document).trim_end())?
            }
            Self::Path(template) => stdout.write_all(template.render(&document).as_bytes())?,
            _ => stdout.write_all(format!("{document:#}\n").as_bytes())?,
        }
        Ok(stdout.flush()?)
    }
}
