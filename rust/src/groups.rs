//! Positions gathered by group.

use crate::error::{Result, ensure};

/// The group of a position that belongs to none.
pub const NO_GROUP: u32 = u32::MAX;

/// The members of each group, in ascending order, stored end to end.
#[derive(Debug, Clone)]
pub struct Groups {
    starts: Vec<usize>,
    members: Vec<u32>,
}

impl Groups {
    pub fn new(codes: &[u32], count: usize) -> Result<Self> {
        let sizes = group_sizes(codes, count)?;
        if sizes == [codes.len()] {
            let members = (0..codes.len() as u32).collect();
            return Ok(Self { starts: vec![0, codes.len()], members });
        }
        let grouped = || codes.iter().enumerate().filter(|&(_, &code)| code != NO_GROUP);
        let mut starts = vec![0; count + 1];
        for (group, size) in sizes.into_iter().enumerate() {
            starts[group + 1] = starts[group] + size;
        }
        let mut next = starts.clone();
        let mut members = vec![0; starts[count]];
        for (position, &code) in grouped() {
            members[next[code as usize]] = position as u32;
            next[code as usize] += 1;
        }
        Ok(Self { starts, members })
    }

    pub fn count(&self) -> usize {
        self.starts.len() - 1
    }

    pub fn members(&self, group: usize) -> &[u32] {
        &self.members[self.starts[group]..self.starts[group + 1]]
    }
}

/// The number of positions in each group.
pub fn group_sizes(codes: &[u32], count: usize) -> Result<Vec<usize>> {
    check_codes(codes, count)?;
    if count == 1 {
        return Ok(vec![codes.iter().filter(|&&code| code == 0).count()]);
    }
    let mut sizes = vec![0; count + 1];
    codes.iter().for_each(|&code| sizes[count.min(code as usize)] += 1);
    sizes.truncate(count);
    Ok(sizes)
}

pub fn check_codes(codes: &[u32], count: usize) -> Result<()> {
    // Adding one wraps NO_GROUP round to zero.
    let largest = codes.iter().fold(0, |largest: u32, code| largest.max(code.wrapping_add(1)));
    ensure(largest as usize <= count, "a group code is out of range")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn members_keep_their_order() {
        let groups = Groups::new(&[2, 0, NO_GROUP, 2], 3).unwrap();
        let members: Vec<_> = (0..3).map(|group| groups.members(group)).collect();
        assert_eq!(members, [&[1][..], &[], &[0, 3]]);
        assert!(Groups::new(&[3], 3).is_err());
    }
}
