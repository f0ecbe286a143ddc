// The opcodes that follow from a class's `is_equal`, `is_less` and `is_nan`.

fn op_eq(a: Value, b: Value) -> Value { return from_bool(is_equal(a, b)); }
fn op_ne(a: Value, b: Value) -> Value { return from_bool(!is_equal(a, b)); }
fn op_lt(a: Value, b: Value) -> Value { return from_bool(is_less(a, b)); }
fn op_le(a: Value, b: Value) -> Value { return from_bool(is_less(a, b) | is_equal(a, b)); }
fn op_max(a: Value, b: Value) -> Value { return select(a, b, is_less(a, b) | is_nan(b)); }
fn op_min(a: Value, b: Value) -> Value { return select(a, b, is_less(b, a) | is_nan(b)); }
