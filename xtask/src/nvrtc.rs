//! NVIDIA's run-time compiler, loaded from a given folder so that no installed toolkit can change the output.

#![allow(unsafe_code, reason = "this module is NVRTC's foreign interface")]

use std::error::Error;
use std::ffi::{CString, c_char, c_int, c_void};
use std::path::Path;
use std::ptr;

use libloading::Library;

type Program = *mut c_void;
type Strings = *const *const c_char;
type Create = unsafe extern "C" fn(*mut Program, *const c_char, *const c_char, c_int, Strings, Strings) -> c_int;
type Compile = unsafe extern "C" fn(Program, c_int, Strings) -> c_int;
type GetSize = unsafe extern "C" fn(Program, *mut usize) -> c_int;
type GetText = unsafe extern "C" fn(Program, *mut u8) -> c_int;
type Destroy = unsafe extern "C" fn(*mut Program) -> c_int;

pub struct Nvrtc {
    library: Library,
    /// NVRTC asks the loader for this by name, so it must be loaded already.
    _builtins: Library,
}

impl Nvrtc {
    pub fn load(folder: &Path) -> Result<Nvrtc, Box<dyn Error>> {
        // SAFETY: these are NVIDIA's libraries, whose initialisers have no preconditions.
        let load = |name| unsafe { Library::new(folder.join(name)) };
        Ok(Nvrtc { _builtins: load("libnvrtc-builtins.so.12.0")?, library: load("libnvrtc.so.12")? })
    }

    /// The PTX. A warning is an error.
    pub fn compile(&self, name: &str, source: &str, options: &[String]) -> Result<String, Box<dyn Error>> {
        let (c_name, source) = (CString::new(name)?, CString::new(source)?);
        let options = options.iter().map(|option| CString::new(&**option)).collect::<Result<Vec<_>, _>>()?;
        let options: Vec<_> = options.iter().map(|option| option.as_ptr()).collect();
        let mut program = ptr::null_mut();
        // SAFETY: the signatures are those of nvrtc.h, the strings outlive the calls, and the program is destroyed last.
        unsafe {
            let create = self.library.get::<Create>("nvrtcCreateProgram")?;
            if create(&mut program, source.as_ptr(), c_name.as_ptr(), 0, ptr::null(), ptr::null()) != 0 {
                return Err(format!("NVRTC refused {name}").into());
            }
            let compile = self.library.get::<Compile>("nvrtcCompileProgram")?;
            let status = compile(program, options.len() as c_int, options.as_ptr());
            let (log, ptx) = (self.text(program, "nvrtcGetProgramLog")?, self.text(program, "nvrtcGetPTX")?);
            self.library.get::<Destroy>("nvrtcDestroyProgram")?(&mut program);
            if status == 0 && log.is_empty() { Ok(ptx) } else { Err(format!("in {name}:\n{log}").into()) }
        }
    }

    /// # Safety
    ///
    /// `program` is alive, and `getter` is a function that has a twin ending in `Size`.
    unsafe fn text(&self, program: Program, getter: &str) -> Result<String, Box<dyn Error>> {
        let mut size = 0;
        // SAFETY: the buffer has the size that NVRTC asked for, which includes the final NUL.
        unsafe {
            self.library.get::<GetSize>(format!("{getter}Size"))?(program, &mut size);
            let mut bytes = vec![0; size.max(1)];
            self.library.get::<GetText>(getter)?(program, bytes.as_mut_ptr());
            bytes.pop();
            Ok(String::from_utf8(bytes)?)
        }
    }
}
