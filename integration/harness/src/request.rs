//! The ways in which a test can write a command.

/// A command: either text, split at white space, or a list of arguments taken as they are.
pub trait Request {
    fn args(&self) -> Vec<&[u8]>;

    /// The command as a RESP array of bulk strings.
    fn encode(&self) -> Vec<u8> {
        let args = self.args();
        let mut bytes = format!("*{}\r\n", args.len()).into_bytes();
        for arg in args {
            bytes.extend(format!("${}\r\n", arg.len()).bytes());
            bytes.extend_from_slice(arg);
            bytes.extend_from_slice(b"\r\n");
        }
        bytes
    }
}

impl Request for str {
    fn args(&self) -> Vec<&[u8]> {
        self.split_ascii_whitespace().map(str::as_bytes).collect()
    }
}

impl Request for String {
    fn args(&self) -> Vec<&[u8]> {
        self.as_str().args()
    }
}

impl<T: AsRef<[u8]>> Request for [T] {
    fn args(&self) -> Vec<&[u8]> {
        self.iter().map(AsRef::as_ref).collect()
    }
}

impl<T: AsRef<[u8]>, const N: usize> Request for [T; N] {
    fn args(&self) -> Vec<&[u8]> {
        self.as_slice().args()
    }
}

impl<T: AsRef<[u8]>> Request for Vec<T> {
    fn args(&self) -> Vec<&[u8]> {
        self.as_slice().args()
    }
}

impl<R: Request + ?Sized> Request for &R {
    fn args(&self) -> Vec<&[u8]> {
        (**self).args()
    }
}
