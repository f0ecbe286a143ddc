//! The WGSL of a scalar program, and of the kernels that are built around one.
//!
//! The program's operands are the shader's first, named `input0..` and `output0..`. Each four of them share a walk.

use std::fmt::{self, Formatter};

use smallvec::SmallVec;
use tensor_core::DType;
use tensor_core::backend::{Instruction, Program, Register};

use super::operand::{decode, each_of_four, encode};
use super::{Name, Shader};

/// A program without the values of its constants.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Formula {
    instructions: SmallVec<[Instruction; 8]>,
    results: SmallVec<[Register; 4]>,
    inputs: usize,
}

impl Formula {
    pub fn new(program: &Program, inputs: usize) -> Formula {
        Formula { instructions: program.instructions.clone(), results: program.results.clone(), inputs }
    }

    pub fn rounds_to_f64(&self) -> bool {
        self.instructions.iter().any(|step| matches!(step, Instruction::RoundTo(DType::F64, _)))
    }

    /// The positions of the operands that it loads, in the order of the parameters of `evaluate`.
    fn loads(&self) -> impl Iterator<Item = usize> {
        self.instructions.iter().filter_map(|step| match *step {
            Instruction::Input(input) => Some(input.into()),
            Instruction::Previous(output) => Some(self.inputs + usize::from(output)),
            _ => None,
        })
    }

    pub fn declare(&self, f: &mut Formatter<'_>, shader: &Shader) -> fmt::Result {
        self.declare_evaluate(f)?;
        let names: Vec<_> = shader.operands.iter().map(|operand| operand.name).collect();
        match shader.kernel {
            "map_elements" => self.declare_map_elements(f, &names),
            "map_quads" => self.declare_map_quads(f, &names),
            _ => self.declare_terms(f, &names),
        }
    }

    fn declare_evaluate(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let parameters = list(self.loads().enumerate(), |(load, _)| format!("loaded{load}: Value"));
        writeln!(f, "fn evaluate({parameters}) -> array<Value, {}> {{", self.results.len())?;
        let mut loads = 0..;
        for (register, step) in self.instructions.iter().enumerate() {
            let value = match *step {
                Instruction::Input(_) | Instruction::Previous(_) => {
                    format!("loaded{}", loads.next().unwrap_or_default())
                }
                Instruction::Constant(constant) => format!("from_words(args.constant{constant})"),
                Instruction::Unary(op, a) => format!("op_{op:?}(r{a})").to_lowercase(),
                Instruction::Binary(op, a, b) => format!("op_{op:?}(r{a}, r{b})").to_lowercase(),
                Instruction::Select(condition, a, b) => format!("select(r{b}, r{a}, is_nonzero(r{condition}))"),
                Instruction::RoundTo(dtype, a) => decode(dtype, &encode(dtype, &format!("r{a}"))),
            };
            writeln!(f, "    let r{register} = {value};")?;
        }
        writeln!(f, "    return array({});\n}}", list(&self.results, |register| format!("r{register}")))
    }

    fn declare_map_elements(&self, f: &mut Formatter<'_>, names: &[Name]) -> fmt::Result {
        writeln!(f, "fn map_elements(task: u32) {{")?;
        declare_places(f, names.len(), |walk| format!("locate(args.walk{walk}, task)"))?;
        writeln!(f, "    let results = {};", self.evaluate_at_places(names))?;
        for (result, operand) in (self.inputs..names.len()).enumerate() {
            writeln!(f, "    store_{}({}, results[{result}]);", names[operand], place(operand))?;
        }
        writeln!(f, "}}")
    }

    /// Four neighbours along the innermost axis, whose strides are `args.pitches`.
    fn declare_map_quads(&self, f: &mut Formatter<'_>, names: &[Name]) -> fmt::Result {
        writeln!(f, "fn map_quads(task: u32) {{")?;
        declare_places(f, names.len(), |walk| format!("locate(args.walk{walk}, 4u * task)"))?;
        for (load, operand) in self.loads().enumerate() {
            let pitch = format!("args.pitches{}[{}]", operand / 4, operand % 4);
            writeln!(f, "    let quad{load} = load_quad_{}({}, {pitch});", names[operand], place(operand))?;
        }
        for j in 0..4 {
            let values = list(self.loads().enumerate(), |(load, _)| format!("quad{load}[{j}]"));
            writeln!(f, "    let results{j} = evaluate({values});")?;
        }
        for (result, operand) in (self.inputs..names.len()).enumerate() {
            let values = each_of_four(|j| format!("results{j}[{result}]"));
            writeln!(f, "    store_quad_{}({}, array({values}));", names[operand], place(operand))?;
        }
        writeln!(f, "}}")
    }

    /// What `reduce` needs: where the terms of a result begin, and the value of one of them.
    fn declare_terms(&self, f: &mut Formatter<'_>, names: &[Name]) -> fmt::Result {
        let walks = self.inputs.div_ceil(4);
        let origins = list(0..walks, |walk| format!("locate(args.kept{walk}, result)"));
        writeln!(f, "fn origins_of(result: u32) -> array<vec4u, {walks}> {{ return array({origins}); }}")?;
        writeln!(f, "fn term(origins: array<vec4u, {walks}>, i: u32) -> Value {{")?;
        declare_places(f, self.inputs, |walk| format!("origins[{walk}] + locate(args.folded{walk}, i)"))?;
        writeln!(f, "    return {}[0];\n}}", self.evaluate_at_places(names))
    }

    fn evaluate_at_places(&self, names: &[Name]) -> String {
        format!("evaluate({})", list(self.loads(), |operand| format!("load_{}({})", names[operand], place(operand))))
    }
}

fn declare_places(f: &mut Formatter<'_>, operands: usize, value: impl Fn(usize) -> String) -> fmt::Result {
    (0..operands.div_ceil(4)).try_for_each(|walk| writeln!(f, "    let place{walk} = {};", value(walk)))
}

fn place(operand: usize) -> String {
    format!("place{}[{}]", operand / 4, operand % 4)
}

fn list<T>(items: impl IntoIterator<Item = T>, spell: impl Fn(T) -> String) -> String {
    items.into_iter().map(spell).collect::<Vec<_>>().join(", ")
}
