use arrow::{
    array::{Array, ArrayRef, new_empty_array},
    compute::concat,
};
use async_trait::async_trait;
use waybill_core::{
    Result, Shape, Source,
    source::{Batch, Digests, NO_SCOPE, OddValue, ReadRequest, Reading, Scope, Sink, Wanted},
};

/// All that a reading gave.
#[derive(Debug)]
pub struct Contents {
    /// The reading's shape.
    pub shape: Shape,
    /// An array for each column, with the rows of all batches in the order they came.
    pub columns: Vec<ArrayRef>,
    /// How many rows there are.
    pub rows: usize,
    /// Each row's scope.
    pub scopes: Vec<Scope>,
    /// The digests that the slices gave.
    pub digests: Digests,
    /// The odd values, by row and column. Their rows count from the start of `columns`.
    pub odd_values: Vec<OddValue>,
    /// The requests that the source named.
    pub origins: Vec<String>,
    /// How many batches there were.
    pub batches: usize,
}

impl Contents {
    /// The column of this name.
    pub fn column(&self, name: &str) -> &ArrayRef {
        let at = self.shape.columns.iter().position(|column| column.name == name);
        &self.columns[at.unwrap_or_else(|| panic!("there is no column {name}"))]
    }
}

/// Opens a table and reads its slices in order.
pub async fn read_table(source: &dyn Source, request: &ReadRequest) -> Result<Contents> {
    read_slices(&mut *source.open(request, None).await?, Wanted::All).await
}

/// Chooses the rows of an open reading, and reads its slices in order.
pub async fn read_slices(reading: &mut dyn Reading, wanted: Wanted) -> Result<Contents> {
    let mut collector = Collector::new(reading.shape());
    let mut digests = Digests::new();
    for slice in 0..reading.choose(wanted).await? {
        for (scope, digest) in reading.read(slice, &mut collector).await? {
            assert!(digests.insert(scope, digest).is_none(), "the scope {scope} lies in two slices");
        }
    }
    Ok(Contents { digests, ..collector.finish() })
}

/// A sink that keeps everything, and asserts that each batch is as [`Batch`] promises.
pub struct Collector {
    shape: Shape,
    batches: Vec<Batch>,
    origins: Vec<String>,
}

impl Collector {
    /// A sink for batches of this shape.
    pub fn new(shape: &Shape) -> Self {
        Self { shape: shape.clone(), batches: Vec::new(), origins: Vec::new() }
    }

    /// Joins the batches.
    pub fn finish(self) -> Contents {
        let columns = self.shape.columns.iter().enumerate().map(|(at, column)| {
            let empty = new_empty_array(&column.ty.arrow());
            let arrays = self.batches.iter().map(|batch| &batch.columns[at]).chain([&empty]);
            concat(&arrays.map(AsRef::as_ref).collect::<Vec<_>>()).unwrap()
        });
        let columns = columns.collect();
        let (mut rows, mut scopes, mut odd_values) = (0, Vec::new(), Vec::new());
        for batch in &self.batches {
            odd_values.extend(batch.odd_values.iter().map(|odd| OddValue { row: rows + odd.row, ..odd.clone() }));
            rows += batch.rows;
            scopes.extend(batch.scopes.iter().flat_map(|scopes| scopes.values()));
            scopes.resize(rows, NO_SCOPE);
        }
        odd_values.sort_by_key(|odd| (odd.row, odd.column));
        let Self { shape, batches, origins } = self;
        Contents { shape, columns, rows, scopes, digests: Digests::new(), odd_values, origins, batches: batches.len() }
    }
}

#[async_trait]
impl Sink for Collector {
    fn origin(&mut self, request: String) {
        self.origins.push(request);
    }

    async fn write(&mut self, batch: Batch) -> Result<()> {
        assert!(!self.origins.is_empty(), "rows came before their origin");
        assert_eq!(batch.columns.len(), self.shape.columns.len());
        for (array, column) in batch.columns.iter().zip(&self.shape.columns) {
            assert_eq!(array.data_type(), &column.ty.arrow(), "the type of {}", column.name);
            assert_eq!(array.len(), batch.rows, "the length of {}", column.name);
            array.to_data().validate_full().unwrap();
        }
        if let Some(scopes) = &batch.scopes {
            assert_eq!((scopes.len(), scopes.null_count()), (batch.rows, 0), "a scope for each row");
        }
        for odd in &batch.odd_values {
            assert!(batch.columns[odd.column].is_null(odd.row), "{odd:?} has no NULL in its place");
        }
        self.batches.push(batch);
        Ok(())
    }
}
