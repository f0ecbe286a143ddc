// The operations that values are folded with. Kernels pass constants, so the choices here cost nothing.

const SUM = 0u;
const PROD = 1u;
const MAX = 2u;
const MIN = 3u;
const ARG_MAX = 4u;
const ARG_MIN = 5u;

struct Candidate { value: Value, position: u32 }

fn seeks_greatest(operation: u32) -> bool { return (operation == MAX) | (operation == ARG_MAX); }

fn neutral(operation: u32) -> Value {
    let extreme = select(highest(), lowest(), seeks_greatest(operation));
    return select(extreme, from_bool(operation == PROD), operation < MAX);
}

fn combine(operation: u32, a: Value, b: Value) -> Value {
    if operation < MAX {
        return select(op_add(a, b), op_mul(a, b), operation == PROD);
    }
    return select(op_min(a, b), op_max(a, b), seeks_greatest(operation));
}

fn merge(operation: u32, a: Candidate, b: Candidate) -> Candidate {
    if operation < ARG_MAX {
        return Candidate(combine(operation, a.value, b.value), 0u);
    }
    let tied = is_equal(a.value, b.value) | (is_nan(a.value) & is_nan(b.value));
    let beyond = select(is_less(b.value, a.value), is_less(a.value, b.value), operation == ARG_MAX);
    let b_wins = select(beyond | is_nan(b.value), b.position < a.position, tied);
    return Candidate(select(a.value, b.value, b_wins), select(a.position, b.position, b_wins));
}

fn team_sum(own: Value) -> Value { return team_fold(SUM, Candidate(own, 0u)).value; }
fn team_max(own: Value) -> Value { return team_fold(MAX, Candidate(own, 0u)).value; }
