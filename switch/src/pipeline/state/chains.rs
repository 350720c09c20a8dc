//! A hash index over a table's rows, in which any number of rows may share a hash.

const END: u32 = u32::MAX;

#[derive(Clone, Copy, Default)]
struct Link {
    hash: u32,
    next: u32,
    previous: u32,
}

/// Each bucket is a doubly linked list, so a row leaves in constant time however long its list is.
#[derive(Default)]
pub(super) struct Chains {
    /// A power of two of them, or none.
    heads: Vec<u32>,
    /// By row.
    links: Vec<Link>,
}

impl Chains {
    fn bucket(&self, hash: u32) -> usize {
        hash as usize & self.heads.len().wrapping_sub(1)
    }

    fn chain(&self, head: u32) -> impl Iterator<Item = usize> {
        let row = |link: u32| (link != END).then_some(link as usize);
        std::iter::successors(row(head), move |current| row(self.links[*current].next))
    }

    pub(super) fn with_hash(&self, hash: u32) -> impl Iterator<Item = usize> {
        let head = self.heads.get(self.bucket(hash)).copied().unwrap_or(END);
        self.chain(head).filter(move |row| self.links[*row].hash == hash)
    }

    pub(super) fn insert(&mut self, row: usize, hash: u32) {
        if row >= self.links.len() {
            self.links.resize(row + 1, Link::default());
        }
        if self.links.len() > self.heads.len() {
            let linked: Vec<_> = self.heads.iter().flat_map(|head| self.chain(*head)).collect();
            self.heads = vec![END; self.links.len().next_power_of_two()];
            for row in linked {
                self.link(row, self.links[row].hash);
            }
        }
        self.link(row, hash);
    }

    fn link(&mut self, row: usize, hash: u32) {
        let bucket = self.bucket(hash);
        let next = std::mem::replace(&mut self.heads[bucket], row as u32);
        self.links[row] = Link { hash, next, previous: END };
        if next != END {
            self.links[next as usize].previous = row as u32;
        }
    }

    /// The row must have been inserted.
    pub(super) fn remove(&mut self, row: usize) {
        let Link { hash, next, previous } = self.links[row];
        if previous == END {
            let bucket = self.bucket(hash);
            self.heads[bucket] = next;
        } else {
            self.links[previous as usize].next = next;
        }
        if next != END {
            self.links[next as usize].previous = previous;
        }
    }
}
