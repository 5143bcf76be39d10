mod shop;

use std::{fs, path::Path};

use serde_json::json;
use waybill_core::{
    Context, Error, Result,
    destination::{QuerySink, ValueKind},
};
use waybill_project::Project;

use crate::{
    answer::{Answer, Outcome, Status},
    run,
    session::Session,
    target::{self, Target},
    terminal::{Grid, text},
};

const FOLDER: &str = "waybill-demo";
/// Says that the folder is the demo's own.
const MARKER: &str = ".waybill-demo";

const PROJECT_FILE: &str = r#"# A sample project. Change it, then run `waybill sync` in this folder.

[destinations.warehouse]
url = "duckdb:warehouse.duckdb"

[integrations.shop]
source = "sqlite:shop.db"

[integrations.shop.table.payments]
exclude = ["card_last_digits"]
"#;

const QUERY: &str = "\
SELECT category, count(DISTINCT order_id) AS orders,
       (sum(quantity * item.price_cents) / 100)::DECIMAL(12, 2) AS revenue
FROM shop_order_items AS item JOIN shop_products ON shop_products.id = product_id
GROUP BY category ORDER BY revenue DESC";

const NEXT_STEPS: &str = "  \
  waybill sql 'SELECT * FROM shop_orders LIMIT 5'
  waybill status
  waybill discover shop

Or copy a database of your own:
  waybill sync --from postgres://USER@HOST/DATABASE --to duckdb:warehouse.duckdb --name app";

pub async fn run(session: &Session) -> Outcome {
    let folder = session.project.dir().join(FOLDER);
    set_up(&folder)?;
    let session = session.moved_to(Project::open(&folder, None)?);
    let synced = run::sync(&session, &Target::default()).await?;
    if synced.status > Status::Rejects {
        return Ok(synced);
    }
    let mut result = Rows::default();
    let warehouse = target::warehouse(&session.project, None)?;
    session.with_destination(&warehouse, async |destination| destination.query(QUERY, &mut result).await).await?;

    let mut grid = Grid::new(&result.columns).with_numbers(1..3);
    result.rows.iter().for_each(|row| grid.row(row));
    let here = std::env::current_dir().unwrap_or_default();
    let way = text::shell_word(&folder.strip_prefix(here).unwrap_or(&folder).to_string_lossy());
    let shown = format!(
        "A sample shop in SQLite, copied into DuckDB:\n\n{}\n\n{QUERY}\n\n{grid}\n\nTry next:\n  cd {way}\n{NEXT_STEPS}",
        synced.text
    );
    let mut data = synced.data.unwrap_or_default();
    data["folder"] = json!(folder.to_string_lossy());
    data["query"] = json!({"sql": QUERY, "columns": result.columns, "rows": result.rows});
    Ok(Answer { status: synced.status, ..Answer::new(shown, data) })
}

/// Makes whatever is missing, and leaves whatever is there.
fn set_up(folder: &Path) -> Result<()> {
    let subject = format!("cannot write to {}", folder.display());
    fs::create_dir_all(folder).context(&subject)?;
    if !folder.join(MARKER).exists() && fs::read_dir(folder).context(&subject)?.next().is_some() {
        return Err(Error::usage(format!("{} has files that the demo did not make", folder.display()))
            .with_remedy("Run `waybill demo` in another folder."));
    }
    fs::write(folder.join(MARKER), "").context(&subject)?;
    let create = |name: &str, fill: &dyn Fn(&Path) -> Result<()>| {
        if folder.join(name).exists() {
            return Ok(());
        }
        let unfinished = tempfile::NamedTempFile::new_in(folder).context(&subject)?;
        fill(unfinished.path())?;
        unfinished.persist(folder.join(name)).map(drop).context(&subject)
    };
    create("shop.db", &|path| shop::generate(path).context(&subject))?;
    create(Project::FILE, &|path| fs::write(path, PROJECT_FILE).context(&subject))
}

#[derive(Default)]
struct Rows {
    columns: Vec<String>,
    rows: Vec<Vec<String>>,
}

impl QuerySink for Rows {
    fn columns(&mut self, columns: Vec<(String, ValueKind)>) -> Result<()> {
        self.columns = columns.into_iter().map(|(name, _)| name).collect();
        Ok(())
    }

    fn row(&mut self, values: &[Option<&str>]) -> Result<()> {
        self.rows.push(values.iter().map(|value| value.unwrap_or_default().to_owned()).collect());
        Ok(())
    }
}
