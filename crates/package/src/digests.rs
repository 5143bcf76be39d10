//! What a package says about its table's scopes.

use base64::{Engine, engine::general_purpose::STANDARD};
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};
use waybill_core::source::{Digest, Digests, Scope};
use xxhash_rust::xxh3::Xxh3;

const SCOPE_BYTES: usize = size_of::<Scope>();
const ENTRY_BYTES: usize = SCOPE_BYTES + size_of::<Digest>();

/// One entry of a lane's log of digests. Replaying the log gives the digests of all that the lane has been given.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct DigestNews {
    /// Whether all earlier digests are forgotten first.
    pub starts_afresh: bool,
    /// The scopes whose earlier rows are to go. Their digests are forgotten next.
    pub retired: Vec<Scope>,
    /// The scopes whose rows are all given, by the end of this package.
    pub digests: Digests,
}

impl DigestNews {
    /// Whether it changes nothing.
    pub fn is_empty(&self) -> bool {
        !self.starts_afresh && self.retired.is_empty() && self.digests.is_empty()
    }

    /// Brings `digests` up to date.
    pub fn apply(&self, digests: &mut Digests) {
        if self.starts_afresh {
            digests.clear();
        }
        for scope in &self.retired {
            digests.remove(scope);
        }
        digests.extend(&self.digests);
    }

    /// Base64 of a flag byte, the number of retired scopes, those, and then each scope with its digest. Numbers are
    /// little-endian, and take 8 bytes, or 16 for a digest.
    pub fn encode(&self) -> String {
        let mut bytes = vec![u8::from(self.starts_afresh)];
        bytes.extend((self.retired.len() as u64).to_le_bytes());
        bytes.extend(self.retired.iter().flat_map(|scope| scope.to_le_bytes()));
        bytes.extend(self.digests.iter().flat_map(entry));
        STANDARD.encode(bytes)
    }

    /// `None` if the text is not what [`encode`](Self::encode) gives.
    pub fn decode(text: &str) -> Option<Self> {
        let bytes = STANDARD.decode(text).ok()?;
        let (flag, rest) = bytes.split_first()?;
        let (count, rest) = rest.split_first_chunk()?;
        let (retired, entries) =
            rest.split_at_checked(usize::try_from(u64::from_le_bytes(*count)).ok()?.checked_mul(SCOPE_BYTES)?)?;
        let (entries, []) = entries.as_chunks::<ENTRY_BYTES>() else { return None };
        let digest = |entry: &[u8; ENTRY_BYTES]| {
            Some((Scope::from_le_bytes(*entry.first_chunk()?), Digest::from_le_bytes(*entry.last_chunk()?)))
        };
        Some(Self {
            starts_afresh: *flag != 0,
            retired: retired.as_chunks().0.iter().map(|scope| Scope::from_le_bytes(*scope)).collect(),
            digests: entries.iter().map(digest).collect::<Option<_>>()?,
        })
    }
}

fn entry((scope, digest): (&Scope, &Digest)) -> [u8; ENTRY_BYTES] {
    let mut entry = [0; ENTRY_BYTES];
    entry[..SCOPE_BYTES].copy_from_slice(&scope.to_le_bytes());
    entry[SCOPE_BYTES..].copy_from_slice(&digest.to_le_bytes());
    entry
}

/// A fingerprint of all of a table's digests.
pub fn summarize(digests: &Digests) -> String {
    let mut hash = Xxh3::new();
    digests.iter().for_each(|scope| hash.update(&entry(scope)));
    format!("{:032x}", hash.digest128())
}

impl Serialize for DigestNews {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(&self.encode())
    }
}

impl<'de> Deserialize<'de> for DigestNews {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Self::decode(&String::deserialize(deserializer)?).ok_or_else(|| de::Error::custom("unreadable digests"))
    }
}
