//! The expressions in `rules.txt`: formulas for dims, and conditions.
//! docs/contributing/loader-rules.md has the syntax.

use std::iter::Peekable;

/// An index into the keys or tensor patterns that an architecture's rules mention.
pub(in crate::check) type NameId = usize;

#[derive(Clone, Debug)]
pub(in crate::check) enum Expression {
    Number(i64),
    /// No formula was learned for this case.
    Unknown,
    Block,
    Key(KeyFact, NameId),
    HasTensor(NameId),
    /// The value in block 0, whichever block is being checked.
    First(Box<Expression>),
    Not(Box<Expression>),
    Binary(Operator, Box<[Expression; 2]>),
    /// A condition, the value if it is true, and the value if it is not.
    Choice(Box<[Expression; 3]>),
}

/// What an expression wants to know of a key.
#[derive(Clone, Copy, Debug)]
pub(in crate::check) enum KeyFact {
    /// Its number, or its array's item for this block. An absent key is 0.
    Number,
    IsPresent,
    /// The length of its array, or 0.
    Length,
    ListsBlock,
    HasText(&'static str),
}

#[derive(Clone, Copy, Debug)]
pub(in crate::check) enum Operator {
    Or,
    And,
    Comparison(fn(&i64, &i64) -> bool),
    Arithmetic(fn(i64, i64) -> Option<i64>),
}

/// Each operator's spelling and precedence. A higher one binds tighter.
const OPERATORS: [(Operator, &str, u8); 13] = [
    (Operator::Or, "or", 1),
    (Operator::And, "and", 2),
    (Operator::Comparison(i64::eq), "==", 3),
    (Operator::Comparison(i64::ne), "!=", 3),
    (Operator::Comparison(i64::lt), "<", 3),
    (Operator::Comparison(i64::le), "<=", 3),
    (Operator::Comparison(i64::gt), ">", 3),
    (Operator::Comparison(i64::ge), ">=", 3),
    (Operator::Arithmetic(i64::checked_add), "+", 4),
    (Operator::Arithmetic(i64::checked_sub), "-", 4),
    (Operator::Arithmetic(i64::checked_mul), "*", 5),
    (Operator::Arithmetic(|a, b| a.checked_div_euclid(b).or(Some(0))), "/", 5),
    (Operator::Arithmetic(|a, b| a.checked_rem_euclid(b).or(Some(0))), "%", 5),
];

/// The model that an expression is about. `None` is an answer that cannot be known.
pub(in crate::check) trait Facts {
    fn key(&self, fact: KeyFact, key: NameId, block: u64) -> Option<i64>;
    fn has_tensor(&self, pattern: NameId, block: u64) -> bool;
}

impl Expression {
    /// `None` if the value cannot be known, so that nothing can be concluded from it.
    pub fn value(&self, facts: &dyn Facts, block: u64) -> Option<i64> {
        match self {
            Self::Number(number) => Some(*number),
            Self::Unknown => None,
            Self::Block => block.try_into().ok(),
            Self::Key(fact, key) => facts.key(*fact, *key, block),
            Self::HasTensor(pattern) => Some(facts.has_tensor(*pattern, block).into()),
            Self::First(inner) => inner.value(facts, 0),
            Self::Not(inner) => Some((inner.value(facts, block)? == 0).into()),
            Self::Binary(operator, sides) => {
                operator.apply(sides[0].value(facts, block), || sides[1].value(facts, block))
            }
            Self::Choice(parts) => match parts[0].value(facts, block)? {
                0 => parts[2].value(facts, block),
                _ => parts[1].value(facts, block),
            },
        }
    }

    /// Whether this condition is known to be true.
    pub fn holds(&self, facts: &dyn Facts, block: u64) -> bool {
        self.value(facts, block).is_some_and(|value| value != 0)
    }
}

impl Operator {
    fn apply(self, left: Option<i64>, right: impl FnOnce() -> Option<i64>) -> Option<i64> {
        let is_true = |value: &i64| *value != 0;
        match self {
            // One true alternative is enough, even if the other cannot be known.
            Self::Or => {
                left.filter(is_true).or_else(|| right().filter(|r| is_true(r) || left.is_some()))
            }
            Self::And => Some((left? != 0 && right()? != 0).into()),
            Self::Comparison(holds) => Some(holds(&left?, &right()?).into()),
            Self::Arithmetic(compute) => compute(left?, right()?),
        }
    }
}

/// What the words of an expression refer to.
pub(in crate::check) trait Vocabulary {
    fn key(&mut self, name: &'static str) -> NameId;
    fn tensor(&mut self, pattern: &'static str) -> NameId;
    /// The text of a `define`.
    fn definition(&self, name: &str) -> Option<&'static str>;
}

/// `None` if the text is not an expression.
pub(in crate::check) fn parse(
    text: &'static str,
    vocabulary: &mut dyn Vocabulary,
) -> Option<Expression> {
    let words: Vec<_> = text.split(' ').flat_map(apart_from_brackets).collect();
    let mut parser = ExpressionParser { words: words.into_iter().peekable(), vocabulary };
    let expression = parser.expression(0)?;
    parser.words.next().is_none().then_some(expression)
}

pub(super) fn apart_from_brackets(word: &str) -> impl Iterator<Item = &str> {
    let opened = word.trim_start_matches('(');
    let bare = opened.trim_end_matches(')');
    let before = std::iter::repeat_n("(", word.len() - opened.len());
    before.chain([bare]).chain(std::iter::repeat_n(")", opened.len() - bare.len()))
}

struct ExpressionParser<'v> {
    words: Peekable<std::vec::IntoIter<&'static str>>,
    vocabulary: &'v mut dyn Vocabulary,
}

impl ExpressionParser<'_> {
    /// Takes in every operator with a higher precedence than `outer`.
    fn expression(&mut self, outer: u8) -> Option<Expression> {
        let mut left = self.operand()?;
        while let Some(word) = self.words.peek()
            && let Some(&(operator, _, precedence)) = OPERATORS.iter().find(|row| row.1 == *word)
            && precedence > outer
        {
            self.words.next();
            left = Expression::Binary(operator, Box::new([left, self.expression(precedence)?]));
        }
        Some(left)
    }

    fn expression_until(&mut self, end: &str) -> Option<Expression> {
        let expression = self.expression(0)?;
        (self.words.next()? == end).then_some(expression)
    }

    fn operand(&mut self) -> Option<Expression> {
        Some(match self.words.next()? {
            "(" => self.expression_until(")")?,
            "if" => {
                let (condition, then) =
                    (self.expression_until("then")?, self.expression_until("else")?);
                Expression::Choice(Box::new([condition, then, self.expression(0)?]))
            }
            "always" => Expression::Number(1),
            "never" => Expression::Number(0),
            "unknown" => Expression::Unknown,
            "block" => Expression::Block,
            "first" => Expression::First(Box::new(self.operand()?)),
            "not" => Expression::Not(Box::new(self.operand()?)),
            "has" => Expression::Key(KeyFact::IsPresent, self.key()?),
            "length" => Expression::Key(KeyFact::Length, self.key()?),
            "lists-block" => Expression::Key(KeyFact::ListsBlock, self.key()?),
            "has-text" => {
                let key = self.key()?;
                Expression::Key(KeyFact::HasText(self.words.next()?), key)
            }
            "has-tensor" => Expression::HasTensor(self.vocabulary.tensor(self.words.next()?)),
            word if word.contains('.') => {
                Expression::Key(KeyFact::Number, self.vocabulary.key(word))
            }
            word => match self.vocabulary.definition(word) {
                Some(text) => parse(text, self.vocabulary)?,
                None => Expression::Number(word.parse().ok()?),
            },
        })
    }

    fn key(&mut self) -> Option<NameId> {
        Some(self.vocabulary.key(self.words.next()?))
    }
}
