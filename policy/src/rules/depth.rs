//! Cedar parses, checks, evaluates and drops a rule by recursion, and a stack overflow ends the process.
//! So a file's depth is measured first, refused past a limit, and otherwise given a stack that fits.

const MAX_NESTING: usize = 500;
const MAX_DEPTH: usize = 10_000;

/// Measured in an unoptimised build, and doubled. Stack that is not used costs no memory.
const BYTES_PER_NESTING: usize = 256 << 10;
const BYTES_PER_LEVEL: usize = 96 << 10;

/// Upper bounds, for the deepest rule of a file.
#[derive(Clone, Copy, Default)]
pub struct Depth {
    /// Of brackets and `if`.
    nesting: usize,
    /// Of its syntax tree, in which `a || b || c` is as deep as it is long.
    levels: usize,
}

#[derive(Debug, thiserror::Error)]
pub enum DepthError {
    #[error("a rule is nested more than {MAX_NESTING} deep\nSplit it into several rules.")]
    TooNested,
    #[error("a rule joins more than 10,000 conditions\nSplit it, or use a set: [\"a\", \"b\"].contains(value).")]
    TooManyConditions,
}

/// What lies within one pair of brackets.
#[derive(Default)]
struct Group {
    ifs: usize,
    /// `||`, `&&`, `when` and `unless`.
    joints: usize,
    /// The other operators, since the last joint.
    chain: usize,
    longest_chain: usize,
    inner: Depth,
}

impl Group {
    fn depth(&self) -> Depth {
        Depth {
            nesting: self.ifs + self.inner.nesting,
            levels: self.ifs + self.joints + self.longest_chain + self.inner.levels,
        }
    }

    fn extend_chain(&mut self) {
        self.chain += 1;
        self.longest_chain = self.longest_chain.max(self.chain);
    }
}

impl Depth {
    /// An error gives the line, and what is wrong.
    pub fn of(text: &str) -> Result<Self, (usize, DepthError)> {
        let mut outer = Vec::<Group>::new();
        let mut group = Group::default();
        let mut deepest = Self::default();
        let mut rest = text;
        let mut open_ifs = 0;
        while !rest.is_empty() {
            let token;
            (token, rest) = rest.split_at(token_length(rest));
            match token {
                "(" | "[" | "{" => {
                    group.extend_chain();
                    outer.push(std::mem::take(&mut group));
                }
                ")" | "]" | "}" => {
                    if let Some(around) = outer.pop() {
                        open_ifs -= group.ifs;
                        let Self { nesting, levels } = std::mem::replace(&mut group, around).depth();
                        group.inner = group.inner.max(Self { nesting: nesting + 1, levels: levels + 1 });
                    }
                }
                "if" => (group.ifs, open_ifs) = (group.ifs + 1, open_ifs + 1),
                "||" | "&&" | "when" | "unless" => (group.joints, group.chain) = (group.joints + 1, 0),
                "," => group.chain = 0,
                "." | "+" | "-" | "*" | "!" => group.extend_chain(),
                ";" if outer.is_empty() => (group, open_ifs) = (Group::default(), 0),
                _ => {}
            }
            deepest = deepest.max(group.depth()).max(Self { nesting: outer.len() + open_ifs, levels: 0 });
            let problem = if deepest.nesting > MAX_NESTING {
                DepthError::TooNested
            } else if deepest.levels > MAX_DEPTH {
                DepthError::TooManyConditions
            } else {
                continue;
            };
            return Err((text[..text.len() - rest.len()].matches('\n').count() + 1, problem));
        }
        Ok(deepest)
    }

    pub fn max(self, other: Self) -> Self {
        Self { nesting: self.nesting.max(other.nesting), levels: self.levels.max(other.levels) }
    }

    /// Rules of the usual size run on the caller's own stack.
    pub fn with_stack<T>(self, work: impl FnOnce() -> T) -> T {
        if self.nesting <= 8 && self.levels <= 40 {
            return work();
        }
        stacker::grow((2 << 20) + self.nesting * BYTES_PER_NESTING + self.levels * BYTES_PER_LEVEL, work)
    }
}

/// A string and a comment are one token each.
fn token_length(text: &str) -> usize {
    let is_in_name = |character: char| character.is_alphanumeric() || character == '_';
    let end = match text.as_bytes() {
        [b'/', b'/', ..] => text.find(['\n', '\r']),
        [b'|', b'|', ..] | [b'&', b'&', ..] => Some(2),
        [b'"', inside @ ..] => {
            let mut is_escaped = false;
            let is_end = |byte: &u8| {
                let is_end = *byte == b'"' && !is_escaped;
                is_escaped = *byte == b'\\' && !is_escaped;
                is_end
            };
            inside.iter().position(is_end).map(|end| end + 2)
        }
        _ if text.starts_with(is_in_name) => text.find(|character| !is_in_name(character)),
        _ => Some(text.ceil_char_boundary(1)),
    };
    end.unwrap_or(text.len())
}
