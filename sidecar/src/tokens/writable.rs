//! The primitives of Hadoop's `Writable` format.

/// Every read gives `None` on input that is short or out of range.
pub struct Reader<'a>(pub &'a [u8]);

impl<'a> Reader<'a> {
    pub fn take(&mut self, length: usize) -> Option<&'a [u8]> {
        self.0.split_off(..length)
    }

    pub fn array<const N: usize>(&mut self) -> Option<[u8; N]> {
        self.take(N)?.try_into().ok()
    }

    pub fn vlong(&mut self) -> Option<i64> {
        let marker = i8::from_be_bytes(self.array()?);
        let (length, negative) = match marker {
            -112.. => return Some(marker.into()),
            -120.. => (-112 - marker, false),
            _ => (-120 - marker, true),
        };
        let bytes = self.take(length.unsigned_abs().into())?;
        let magnitude = bytes.iter().fold(0, |sum, &byte| sum << 8 | i64::from(byte));
        Some(if negative { !magnitude } else { magnitude })
    }

    pub fn vint(&mut self) -> Option<i32> {
        self.vlong()?.try_into().ok()
    }

    pub fn bytes(&mut self) -> Option<&'a [u8]> {
        let length = self.vint()?.try_into().ok()?;
        self.take(length)
    }

    pub fn text(&mut self) -> Option<&'a str> {
        str::from_utf8(self.bytes()?).ok()
    }
}

#[derive(Default)]
pub struct Writer(pub Vec<u8>);

impl Writer {
    pub fn vlong(mut self, value: impl Into<i64>) -> Self {
        let value = value.into();
        if let Ok(small @ -112..) = i8::try_from(value) {
            self.0.push(small.cast_unsigned());
            return self;
        }
        let (magnitude, longest_marker) = if value < 0 { (!value, 0x80) } else { (value, 0x88) };
        let bytes = magnitude.to_be_bytes();
        let zeros = bytes.iter().take_while(|&&byte| byte == 0).fold(0, |count, _| count + 1);
        self.0.push(longest_marker + zeros);
        self.0.extend(&bytes[usize::from(zeros)..]);
        self
    }

    pub fn bytes(self, bytes: impl AsRef<[u8]>) -> Self {
        let bytes = bytes.as_ref();
        let mut writer = self.vlong(i64::try_from(bytes.len()).unwrap_or(i64::MAX));
        writer.0.extend(bytes);
        writer
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_are_written_as_java_writes_them() {
        for (value, encoded) in [
            (0, "00"),
            (127, "7f"),
            (128, "8f80"),
            (256, "8e0100"),
            (-1, "ff"),
            (-112, "90"),
            (-113, "8770"),
            (-257, "860100"),
            (i32::MAX.into(), "8c7fffffff"),
            (1_700_000_000_000, "8a018bcfe56800"),
            (i64::MIN, "807fffffffffffffff"),
        ] {
            assert_eq!(hex::encode(Writer::default().vlong(value).0), encoded);
            assert_eq!(Reader(&hex::decode(encoded).unwrap()).vlong(), Some(value));
        }
    }

    #[test]
    fn a_length_that_is_negative_or_past_the_end_is_refused() {
        for encoded in ["ff", "0261", "8c7fffffff61", "8b0100000000", "8e01"] {
            assert_eq!(Reader(&hex::decode(encoded).unwrap()).bytes(), None, "{encoded}");
        }
    }
}
