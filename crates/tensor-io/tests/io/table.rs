//! Tables with text, as people, spreadsheets, pandas and R save them.

use tensor_core::{DType, ErrorKind, Result};
use tensor_cpu::device;
use tensor_io::{Column, Table, TableOptions};

use crate::assert_refused;

fn read(file: impl AsRef<[u8]>) -> Table {
    Table::read(file.as_ref()).unwrap()
}

fn numbers(table: &Table, columns: impl IntoIterator<Item: Column>) -> Result<String> {
    Ok(format!("{:?}", table.numbers(columns, DType::F64, &device())?.to_vec::<f64>()?))
}

fn classes(table: &Table, column: impl Column) -> String {
    let (indices, names) = table.classes(column, &device()).unwrap();
    format!("{:?} {names:?}", indices.to_vec::<i64>().unwrap())
}

#[track_caller]
fn assert_fails<T: std::fmt::Debug>(outcome: Result<T>, cause: &str) {
    let message = outcome.unwrap_err().to_string();
    assert!(message.contains(cause), "{message:?} does not say {cause:?}");
}

const IRIS: &str = "length,width,species\n5.1,3.5,virginica\n4.9,3,setosa\n6.3,2.5,virginica\n";

#[test]
fn one_table_has_many_spellings() {
    let german = IRIS.replace(',', ";").replace('.', ",");
    let quoted = |text: &str, delimiter| {
        text.lines().map(|line| format!("\"{}\"\n", line.replace(delimiter, "\",\""))).collect()
    };
    let suffixed =
        |header: &str, row: &str| IRIS.replace("a\n", &format!("a{row}\n")).replace("es\n", &format!("es{header}\n"));
    let files: [String; 28] = [
        IRIS.into(),
        format!("\u{feff}{}", IRIS.replace('\n', "\r\n").trim_end()),
        IRIS.replace('\n', "\r"),
        IRIS.replace('\n', "\n\n"),
        IRIS.replace(',', "\t"),
        IRIS.replace(',', " | "),
        IRIS.replace(',', ",\t"),
        IRIS.replace(',', "   "),
        format!("sep=;\n{german}"),
        german.replace(';', "\t"),
        quoted(IRIS, ','),
        quoted(&german, ';'),
        german,
        format!("Iris data, 1936\nby Fisher\n\n{IRIS}"),
        format!("Iris data,,\nRows,3,\n,,\n{IRIS},,\n,,\n"),
        format!("Plot,4,north\n\n{IRIS}"),
        format!("# measured in cm, by hand\n{IRIS}# end, at last, again\n"),
        format!("# {IRIS}"),
        IRIS.replacen("length,width", " LENGTH , Width", 1),
        IRIS.replacen('\n', "\n[cm],(cm),\n", 1),
        IRIS.replacen('\n', "\n-----,-,\n", 1),
        suffixed(",log", ",\u{1b}[31m\0"),
        suffixed(",", ","),
        suffixed("", ","),
        suffixed(",,", ""),
        suffixed(",notes", ",\"two, \"\"quoted\"\"\nlines; here\""),
        suffixed(",notes", ",\"5 inch"),
        "\"length\" \"width\" \"species\"\n\"1\" 5.1 3.5 \"virginica\"\n\"2\" 4.9 3 \"setosa\"\n\"3\" 6.3 2.5 \"virginica\"".into(),
    ];
    let utf16 = format!("\u{feff}{IRIS}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    for file in files.map(String::into_bytes).into_iter().chain([utf16]) {
        let shown = String::from_utf8_lossy(&file);
        let found = Table::read(&file[..])
            .and_then(|table| Ok((numbers(&table, ["width", "length"])?, classes(&table, "species"))));
        let (numbers, classes) = found.unwrap_or_else(|error| panic!("{shown:?}: {error}"));
        assert_eq!(numbers, "[3.5, 5.1, 3.0, 4.9, 2.5, 6.3]", "{shown:?}");
        assert_eq!(classes, r#"[1, 0, 1] ["setosa", "virginica"]"#, "{shown:?}");
    }
}

#[test]
fn a_header_is_told_from_data() {
    let cases = [
        ("5.1,setosa\n4.9,virginica\n", "", 2),
        ("NA,setosa\n4.9,virginica\n", "", 2),
        ("setosa,,\nvirginica,1,2\n", "", 2),
        ("oops,setosa\n4.9,setosa\n5,virginica\n", "", 3),
        ("1,2O,3\n4,5,6\n", "", 2),
        ("#DIV/0!,a\n4,b\n", "", 2),
        ("Run 3\n1,2,3\n4,5,6\n", "", 2),
        ("red,big\nblue,big\nred,small\n", "", 3),
        ("1,2\n", "", 1),
        ("id,n,note\na,1,\nb,2,\n,,\nc,oops,late\nd,4,\n", "id|n|note", 4),
        ("a,1,\nb,2,\nc,oops,late\nd,4,\n", "", 4),
        ("Rate,1000\nUnit,V\n\nt,v\n0,1\n1,2\n2,3\n", "t|v", 3),
        ("colour,size\nred,big\n", "colour|size", 1),
        ("city\nNew York\nLos Angeles\nRome\n", "city", 3),
        (",name\n0,Ann\n1,Bo\n", "|name", 2),
        (",0,1\n0,0.5,0.7\n1,0.1,0.2\n", "|0|1", 2),
        ("country,2019,2020\nChad,1.5,2\nPeru,3,4\n", "country|2019|2020", 2),
        ("#,Name,Na\n1,a,2\n2,b,3\n", "#|Name|Na", 2),
        ("Sepal,,Petal,,\nsl,sw,pl,pw,kind\n1,2,3,4,a\n", "sl|sw|pl|pw|kind", 1),
        ("tag,n\n#ff0000,1\n# 5 bolt,2\n# a comment\nplain,3\n", "tag|n", 3),
    ];
    for (file, names, rows) in cases {
        let table = read(file);
        assert_eq!((table.names().join("|").as_str(), table.row_count()), (names, rows), "{file:?}");
    }
}

#[test]
fn empty_rows_are_left_out_and_counted() {
    let table = read(",,\na,b,c\n1,2,3\n,,\n\n \"\", ,\nNA,NA,NA\n,5,\n,,\n");
    assert_eq!(numbers(&table, 0..3).unwrap(), "[1.0, 2.0, 3.0, NaN, NaN, NaN, NaN, 5.0, NaN]");
    assert_eq!((table.row_count(), table.empty_row_count()), (3, 3));
    assert_eq!(read("a\n1\n\n2\n").empty_row_count(), 1);
}

#[test]
fn missing_values_have_many_spellings() {
    for word in ["", " ", "NA", "N/A", "n/a", "#N/A", "NaN", "nan", "NULL", "null", "None", "<NA>", "?", "-", "."] {
        assert_eq!(numbers(&read(format!("a,b\n1,{word}\n2,3\n")), ["b"]).unwrap(), "[NaN, 3.0]", "{word:?}");
    }
    let file = "id,code\n-9,NA\n2,None\n3,\n4,-\n";
    assert_eq!(classes(&read(file), "code"), r#"[-1, 1, -1, 0] ["-", "None"]"#);
    let table = TableOptions::new().with_missing(["-9"]).read(file.as_bytes()).unwrap();
    assert_eq!(classes(&table, "code"), r#"[1, 2, -1, 0] ["-", "NA", "None"]"#);
    assert_eq!(numbers(&table, [0]).unwrap(), "[NaN, 2.0, 3.0, 4.0]");
}

#[test]
fn only_the_chosen_columns_can_be_at_fault() {
    let table = read(b"id,when,price,who\n1,2024-01-02,3,Jos\xe9\n\n2,\"a\nb\",#REF!,Jos\xe8\n3,x,12%,y\n");
    assert_eq!(numbers(&table, ["id"]).unwrap(), "[1.0, 2.0, 3.0]");
    assert_fails(numbers(&table, ["id", "price"]), "line 4: \"#REF!\" in the column \"price\" is not a number");
    assert_fails(table.classes("who", &device()), "not valid UTF-8");
    assert_fails(numbers(&table, ["cost"]), "there are \"id\", \"when\", \"price\", \"who\"");
    assert_eq!(numbers(&table, [4]).unwrap_err().kind(), ErrorKind::Index);
    assert_fails(numbers(&read("a,a\n1,2\n"), ["a"]), "several columns");
    assert_fails(numbers(&read("1,2\n3,4\n"), ["a"]), "no header was found");
}

#[test]
fn a_decimal_mark_is_never_guessed() {
    let column = |file: &str| numbers(&read(file), ["a"]);
    assert_eq!(column("a,b\n\"1,234.5\",x\n\"2,000\",y\n").unwrap(), "[1234.5, 2000.0]");
    assert_eq!(column("a;b\n1.234,5;x\n\u{2212}2\u{a0}000;y\n").unwrap(), "[1234.5, -2000.0]");
    assert_eq!(column("a,b\n\"1,200\",0.5\n").unwrap(), "[1200.0]");
    assert_eq!(column("a;b\n1,234;x\n").unwrap(), "[1.234]");
    assert_eq!(column("a\tb\n1,234\t0,5\n").unwrap(), "[1.234]");
    assert_eq!(column("a;b\n1.234;x\n").unwrap(), "[1.234]");
    for file in ["a,b\n\"1,234\",x\n", "a;b\n1.234;1,5\n", "a;b\n1,5;x\n1.234;y\n", "a;b\n1,5;x\n2.5;y\n"] {
        assert_fails(column(file), "with_decimal_mark");
    }
    assert_fails(Table::read(&b"a\n1,5\n2,25\n"[..]), "line 2: \"1,5\" under one heading is ambiguous");
    let with = |mark, file: &str| numbers(&TableOptions::new().with_decimal_mark(mark).read(file.as_bytes())?, ["a"]);
    assert_eq!(with(',', "a\n1,5\n2,25\n").unwrap(), "[1.5, 2.25]");
    assert_eq!(with(',', "a;b\n1.234;1,5\n").unwrap(), "[1234.0]");
    assert_fails(with(',', "a;b\n1.5;2\n"), "is not a number");
    assert_fails(with('x', "a\n1\n"), "a decimal mark is");
}

#[test]
fn integers_are_exact_or_refused() {
    let table = read("id,flag,half,gap\n9007199254740993,TRUE,1.5,1\n3.0,false,2,\n");
    let column = |name, dtype| table.numbers([name], dtype, &device());
    assert_eq!(column("id", DType::I64).unwrap().to_vec::<i64>().unwrap(), [9007199254740993, 3]);
    assert_eq!(column("flag", DType::Bool).unwrap().to_vec::<bool>().unwrap(), [true, false]);
    assert_fails(column("id", DType::F16), "not a value that f16 can hold");
    assert_fails(column("half", DType::I64), "not a value that i64 can hold");
    assert_fails(column("gap", DType::I64), "line 3: \"\" in the column \"gap\" is missing");
}

#[test]
fn a_second_table_gets_the_classes_of_the_first() {
    assert_eq!(classes(&read("digit\n10\n2\n10\n"), 0), r#"[1, 0, 1] ["2", "10"]"#);
    let (_, names) = read(IRIS).classes("species", &device()).unwrap();
    let among = |file| read(file).classes_among(1, &names, &device());
    assert_eq!(among("a,b\n1,virginica\n2,\n").unwrap().to_vec::<i64>().unwrap(), [1, -1]);
    assert_fails(among("a,b\n1,Setosa\n"), "\"Setosa\" in the column \"b\" is not among");
    assert_eq!(read("a,b\n1,\" say \"\"hi\"\",\nBo\"\n2,NA\n").texts("b").unwrap(), [" say \"hi\",\nBo", "NA"]);
}

#[test]
fn a_misshapen_table_is_refused_with_its_line() {
    let cases = [
        ("a,b,c\n1,2,3\n4,5\n7,8,9\n", "line 3: ragged row"),
        ("a,b\n1,2\n3,Smith, J\n5,6\n", "line 3: ragged row"),
        ("name,value\nx,1,5\ny,2,5\n", "line 2: ragged row"),
        ("1,2,3,4\n1,2,3\n4,5,6\n", "line 2: ragged row"),
        ("a,b\n1,x\na,b\n2,y\n", "line 3: the header is repeated"),
        ("a,b\n", "no data rows"),
        ("", "no data rows"),
        ("\x08\0\0\0\0\0\0\0{}", "unknown format"),
        ("PK\x03\x04", "workbook"),
        ("<!DOCTYPE html>", "HTML page"),
    ];
    cases.iter().for_each(|(file, cause)| assert_fails(Table::read(file.as_bytes()), cause));
}

#[test]
fn options_overrule_what_the_rows_show() {
    let options = TableOptions::new().with_delimiter(':').with_header(true).with_lines(2..4);
    let table = options.read(&b"7:8\n400:410\n1:x\nThe end\n"[..]).unwrap();
    assert_eq!(numbers(&table, ["400"]).unwrap(), "[1.0]");
    assert_fails(numbers(&table, ["410"]), "line 3:");
    assert_eq!(TableOptions::new().with_header(false).read(&b"a,b\nc,d\n"[..]).unwrap().row_count(), 2);
}

#[test]
fn load_names_this_reader_and_errors_name_the_file() {
    assert_refused(IRIS, "tensor_io::Table");
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("iris.csv");
    assert_fails(Table::open(&path), "iris.csv");
    std::fs::write(&path, IRIS).unwrap();
    assert_fails(numbers(&Table::open(&path).unwrap(), ["species"]), "iris.csv: line 2");
}
