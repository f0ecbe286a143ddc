// What any kernel may use: finding elements, and reporting values that have no answer.

// The rows of `args.table` that a `Walk` was written to: its first, and its last.
alias Walk = vec2u;

// Where the element at this row-major position lies in each of four operands.
fn locate(walk: Walk, position: u32) -> vec4u {
    var rest = position;
    var place = vec4u();
    for (var row = walk.x; row < walk.y; row += 2u) {
        let size = args.table[row].x;
        let outer = rest / size;
        place += (rest - outer * size) * args.table[row + 1u];
        rest = outer;
    }
    return place + rest * args.table[walk.y];
}

// Tickets count down, so the earliest launch that failed is the one that the host learns of.
fn flag_fault() {
    atomicMax(&fault, args.ticket);
}
