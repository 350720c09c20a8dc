//! An array of counters, meters or registers that costs memory only where it has been touched.

use std::ops::Range;

/// A page of counters or registers is 4 KiB.
pub(crate) const PAGE_CELLS: usize = 256;

/// A page never moves and is never freed, so machine code may keep its address.
pub(crate) struct Cells<T> {
    pages: Vec<Option<Box<[T; PAGE_CELLS]>>>,
    size: usize,
}

impl<T: Copy + Default + PartialEq> Cells<T> {
    pub(super) fn new(size: usize) -> Self {
        Self { pages: Vec::new(), size }
    }

    pub(crate) fn size(&self) -> usize {
        self.size
    }

    /// `None` if there is no such cell.
    pub(crate) fn get(&self, index: usize) -> Option<T> {
        let page = self.pages.get(index / PAGE_CELLS).and_then(Option::as_ref);
        (index < self.size).then(|| page.map_or_else(T::default, |page| page[index % PAGE_CELLS]))
    }

    /// The cells that are not as they began, with their indexes.
    pub(crate) fn changed(&self) -> impl Iterator<Item = (usize, T)> {
        let pages = self.pages.iter().enumerate().filter_map(|(number, page)| Some((number, page.as_ref()?)));
        let cells = pages.flat_map(|(number, page)| (number * PAGE_CELLS..).zip(page.iter().copied()));
        cells.filter(|(_, cell)| *cell != T::default())
    }

    /// The page of a cell that exists. It is made if need be.
    pub(in crate::pipeline) fn page_of(&mut self, index: usize) -> &mut [T; PAGE_CELLS] {
        let number = index / PAGE_CELLS;
        if number >= self.pages.len() {
            self.pages.resize(number + 1, None);
        }
        self.pages[number].get_or_insert_with(|| Box::new([T::default(); PAGE_CELLS]))
    }

    pub(in crate::pipeline) fn touch(&mut self, index: usize) -> Option<&mut T> {
        (index < self.size).then(|| &mut self.page_of(index)[index % PAGE_CELLS])
    }

    /// A cell, if its page has been made.
    pub(super) fn touched_mut(&mut self, index: usize) -> Option<&mut T> {
        let page = self.pages.get_mut(index / PAGE_CELLS)?.as_mut()?;
        (index < self.size).then(|| &mut page[index % PAGE_CELLS])
    }

    pub(super) fn fill(&mut self, cells: Range<usize>, value: T) {
        let is_reset = value == T::default();
        for index in cells {
            if let Some(cell) = if is_reset { self.touched_mut(index) } else { self.touch(index) } {
                *cell = value;
            }
        }
    }
}

impl<T: Copy + Default + PartialEq> PartialEq for Cells<T> {
    fn eq(&self, other: &Self) -> bool {
        self.size == other.size && self.changed().eq(other.changed())
    }
}
