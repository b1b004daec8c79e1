//! SASL/GSSAPI (RFC 4752), through the system's MIT Kerberos. That is loaded on first use, so nobody else needs it to
//! build or run gapwatch.
//!
//! The signatures are those of RFC 2744. The library copies what it is given, and what it gives is copied or owned here.
#![allow(unsafe_code)]

use std::ffi::{CString, c_char, c_int, c_void};
use std::marker::PhantomData;
use std::ptr::{null, null_mut};
use std::sync::LazyLock;

use libloading::Library;
use parking_lot::Mutex;

use super::sasl::Step;

const LIBRARY: &str = "libgssapi_krb5.so.2";
// Object identifiers under 1.2.840.113554.1.2.
const MECHANISM: &[u8] = b"\x2a\x86\x48\x86\xf7\x12\x01\x02\x02";
const PRINCIPAL_NAME: &[u8] = b"\x2a\x86\x48\x86\xf7\x12\x01\x02\x02\x01";
const SERVICE_NAME: &[u8] = b"\x2a\x86\x48\x86\xf7\x12\x01\x02\x01\x04";
const INITIATE: c_int = 1;
const MUTUAL_SEQUENCE_INTEGRITY: u32 = 2 | 8 | 32;
const CONTINUE_NEEDED: u32 = 1;
const NO_SECURITY_LAYER: u8 = 1;

/// Logins take turns at getting a ticket, since they share its cache.
static GSS: LazyLock<Result<Mutex<Gss>, String>> = LazyLock::new(|| {
    Gss::load().map(Mutex::new).map_err(|_| format!("{LIBRARY} is missing; install libgssapi-krb5-2 or krb5-libs"))
});

pub(in crate::client) struct Kerberos {
    pub service: String,
    /// The default is the keytab's first, or the cache's own.
    pub principal: Option<String>,
    pub credentials: Credentials,
}

#[derive(Debug, PartialEq)]
pub(in crate::client) enum Credentials {
    /// Tickets are kept in memory, and the library renews them.
    Keytab(String),
    /// The default is the one that `kinit` fills.
    Cache(Option<String>),
}

impl Kerberos {
    pub(super) fn log_in(&self, host: &str, step: &mut Step<'_>) -> Result<(), String> {
        let turn = GSS.as_ref()?;
        let locked = turn.lock();
        let gss = *locked;
        let credentials = gss.acquire(self)?;
        let target = gss.name(&format!("{}@{host}", self.service), SERVICE_NAME)?;
        let mut context = Context(null_mut(), gss);
        let (mut token, mut goes_on) = context.advance(&credentials, &target, &[])?;
        drop(locked);
        while goes_on {
            (token, goes_on) = context.advance(&credentials, &target, &step(&token)?)?;
        }
        match context.unwrap(&step(&token)?)?.first() {
            Some(layers) if layers & NO_SECURITY_LAYER != 0 => {
                step(&context.wrap(&[NO_SECURITY_LAYER, 0, 0, 0])?).map(drop)
            }
            _ => Err("the broker demands a SASL security layer".into()),
        }
    }
}

type Handle = *mut c_void;
type Release = unsafe extern "C" fn(*mut u32, *mut Handle) -> u32;

#[repr(C)]
struct Buffer<'a>(usize, *const u8, PhantomData<&'a [u8]>);

#[repr(C)]
struct Oid(u32, *const u8);

#[repr(C)]
struct OidSet(usize, *const Oid);

/// Pairs of a key and a value.
#[repr(C)]
struct Store(u32, *const [*const c_char; 2]);

/// Each function takes the place for a minor status first, and returns the major one.
macro_rules! functions {
    ($($name:ident($($argument:ty),*);)*) => {
        #[derive(Clone, Copy)]
        struct Gss {
            $($name: unsafe extern "C" fn(*mut u32, $($argument),*) -> u32,)*
        }

        impl Gss {
            fn load() -> Result<Self, libloading::Error> {
                // SAFETY: the library is never unloaded, and each symbol has the type of its declaration.
                unsafe {
                    let library = Box::leak(Box::new(Library::new(LIBRARY)?));
                    Ok(Self { $($name: *library.get(concat!("gss_", stringify!($name)).as_bytes())?,)* })
                }
            }
        }
    };
}

functions! {
    import_name(*const Buffer<'_>, *const Oid, *mut Handle);
    acquire_cred_from(Handle, u32, *const OidSet, c_int, *const Store, *mut Handle, *mut Handle, *mut u32);
    init_sec_context(
        Handle, *mut Handle, Handle, *const Oid, u32, u32, Handle, *const Buffer<'_>, *mut Handle, *mut Buffer<'_>,
        *mut u32, *mut u32
    );
    wrap(Handle, c_int, u32, *const Buffer<'_>, *mut c_int, *mut Buffer<'_>);
    unwrap(Handle, *const Buffer<'_>, *mut Buffer<'_>, *mut c_int, *mut u32);
    display_status(u32, c_int, *const Oid, *mut u32, *mut Buffer<'_>);
    release_buffer(*mut Buffer<'_>);
    release_name(*mut Handle);
    release_cred(*mut Handle);
    delete_sec_context(*mut Handle, *mut Buffer<'_>);
}

impl Gss {
    fn acquire(self, kerberos: &Kerberos) -> Result<Owned, String> {
        let pairs = match &kerberos.credentials {
            Credentials::Keytab(path) => vec![(c"client_keytab", path.as_str()), (c"ccache", "MEMORY:gapwatch")],
            Credentials::Cache(name) => name.iter().map(|name| (c"ccache", name.as_str())).collect(),
        };
        let values = pairs.iter().map(|(_, value)| CString::new(*value)).collect::<Result<Vec<_>, _>>();
        let values = values.map_err(|_| "a path has a NUL byte")?;
        let pairs: Vec<_> = pairs.iter().zip(&values).map(|((key, _), value)| [key.as_ptr(), value.as_ptr()]).collect();
        let store = Store(pairs.len() as u32, pairs.as_ptr());
        let store = if pairs.is_empty() { null() } else { &raw const store };
        let name = kerberos.principal.as_deref().map(|principal| self.name(principal, PRINCIPAL_NAME)).transpose()?;
        let name = name.as_ref().map_or(null_mut(), |name| name.0);
        let (mechanism, mut acquired) = (Oid::of(MECHANISM), Owned(null_mut(), self.release_cred));
        // SAFETY: see the top of the file; the arrays have the sizes given.
        self.call(|minor, _| unsafe {
            let mechanisms = OidSet(1, &mechanism);
            (self.acquire_cred_from)(
                minor,
                name,
                0,
                &mechanisms,
                INITIATE,
                store,
                &mut acquired.0,
                null_mut(),
                null_mut(),
            )
        })?;
        Ok(acquired)
    }

    fn name(self, name: &str, kind: &'static [u8]) -> Result<Owned, String> {
        let (text, mut name) = (Buffer::of(name.as_bytes()), Owned(null_mut(), self.release_name));
        // SAFETY: see the top of the file.
        self.call(|minor, _| unsafe { (self.import_name)(minor, &text, &Oid::of(kind), &mut name.0) })?;
        Ok(name)
    }

    /// Gives what `function` put in its output buffer, and whether the exchange goes on.
    fn call(self, function: impl FnOnce(&mut u32, &mut Buffer<'_>) -> u32) -> Result<(Vec<u8>, bool), String> {
        let (major, minor, output) = self.run(function);
        // The upper half of a status holds the errors.
        if major >> 16 == 0 {
            return Ok((output, major & CONTINUE_NEEDED != 0));
        }
        let (status, kind) = if minor == 0 { (major, 1) } else { (minor, 2) };
        // SAFETY: see the top of the file.
        let (.., words) =
            self.run(|minor, out| unsafe { (self.display_status)(minor, status, kind, null(), &mut 0, out) });
        Err(String::from_utf8_lossy(&words).trim_end_matches('\0').to_owned())
    }

    fn run(self, function: impl FnOnce(&mut u32, &mut Buffer<'_>) -> u32) -> (u32, u32, Vec<u8>) {
        let (mut minor, mut output) = (0, Buffer(0, null(), PhantomData));
        let major = function(&mut minor, &mut output);
        // SAFETY: an output buffer is null, or the library's with that length.
        unsafe {
            let bytes = if output.1.is_null() { &[] } else { std::slice::from_raw_parts(output.1, output.0) }.to_vec();
            (self.release_buffer)(&mut 0, &mut output);
            (major, minor, bytes)
        }
    }
}

struct Context(Handle, Gss);

impl Context {
    fn advance(&mut self, credentials: &Owned, target: &Owned, token: &[u8]) -> Result<(Vec<u8>, bool), String> {
        let (gss, flags) = (self.1, MUTUAL_SEQUENCE_INTEGRITY);
        let (mechanism, token) = (Oid::of(MECHANISM), Buffer::of(token));
        // SAFETY: see the top of the file.
        gss.call(|minor, out| unsafe {
            let (context, none) = (&mut self.0, null_mut());
            (gss.init_sec_context)(
                minor,
                credentials.0,
                context,
                target.0,
                &mechanism,
                flags,
                0,
                none,
                &token,
                null_mut(),
                out,
                &mut 0,
                &mut 0,
            )
        })
    }

    fn wrap(&self, message: &[u8]) -> Result<Vec<u8>, String> {
        // SAFETY: see the top of the file.
        Ok(self
            .1
            .call(|minor, out| unsafe { (self.1.wrap)(minor, self.0, 0, 0, &Buffer::of(message), &mut 0, out) })?
            .0)
    }

    fn unwrap(&self, token: &[u8]) -> Result<Vec<u8>, String> {
        // SAFETY: see the top of the file.
        Ok(self
            .1
            .call(|minor, out| unsafe { (self.1.unwrap)(minor, self.0, &Buffer::of(token), out, &mut 0, &mut 0) })?
            .0)
    }
}

impl Drop for Context {
    fn drop(&mut self) {
        // SAFETY: nothing else frees it, and a null context only gives an error.
        unsafe { (self.1.delete_sec_context)(&mut 0, &mut self.0, null_mut()) };
    }
}

/// A name or credentials, with the function that frees it.
struct Owned(Handle, Release);

impl Drop for Owned {
    fn drop(&mut self) {
        // SAFETY: nothing else frees it, and both functions take null.
        unsafe { self.1(&mut 0, &mut self.0) };
    }
}

impl<'a> Buffer<'a> {
    fn of(bytes: &'a [u8]) -> Self {
        Self(bytes.len(), bytes.as_ptr(), PhantomData)
    }
}

impl Oid {
    fn of(bytes: &'static [u8]) -> Self {
        Self(bytes.len() as u32, bytes.as_ptr())
    }
}
