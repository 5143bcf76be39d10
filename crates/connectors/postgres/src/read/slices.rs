//! Cuts a table into ranges of pages.

/// Each slice of a partitioned table is planned for every partition, so slices grow by this many partitions.
const LEAVES_PER_SLICE_SIZE: usize = 64;

/// The pages at which the second and later slices start, for a table whose leaves have these lengths.
///
/// A slice is one range of pages in all the leaves at once. That lets it be read through the parent, whose rights,
/// policies and order of columns are the ones that count.
pub fn cuts(mut leaves: Vec<u32>, slice_pages: u32) -> Vec<u32> {
    leaves.sort_unstable();
    let total: u64 = leaves.iter().copied().map(u64::from).sum();
    let most = u64::from(slice_pages.max(1)) * leaves.len().div_ceil(LEAVES_PER_SLICE_SIZE).max(1) as u64;
    if total <= most {
        return Vec::new();
    }
    let even_share = total.div_ceil(total.div_ceil(most));
    let end = leaves.last().copied().unwrap_or(0);
    let next = |start: &u32| {
        let longer = leaves.len() - leaves.partition_point(|pages| pages <= start);
        let width = u32::try_from(even_share / longer as u64).ok()?.max(1);
        start.checked_add(width).filter(|cut| *cut < end)
    };
    std::iter::successors(Some(0), next).skip(1).collect()
}

/// The conditions that choose one slice's rows. The first and the last are open-ended.
pub fn conditions(cuts: &[u32], slice: usize) -> impl Iterator<Item = String> {
    let from = slice.checked_sub(1).and_then(|before| cuts.get(before)).map(|page| format!("ctid >= '({page},0)'"));
    from.into_iter().chain(cuts.get(slice).map(|page| format!("ctid < '({page},0)'")))
}

#[cfg(test)]
mod tests {
    use super::cuts;

    #[test]
    fn slices_of_one_table_are_even() {
        assert_eq!(cuts(vec![100], 100), [0; 0]);
        assert_eq!(cuts(vec![101], 100), [51]);
        assert_eq!(cuts(vec![], 100), [0; 0]);
    }

    #[test]
    fn ranges_widen_as_partitions_run_out() {
        assert_eq!(cuts(vec![300, 0, 100], 100), [50, 100, 200]);
    }
}
