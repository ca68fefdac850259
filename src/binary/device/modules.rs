//! From containers to [`Module`]s, decoding no more of them than the job asks for.

use std::io::{BufRead, BufReader, Read as _};
use std::ops::Range;
use std::sync::{Arc, Mutex, PoisonError};

use rayon::prelude::*;

use super::cubin::{self, HowMany, Names};
use super::payload::{Buffers, Packing, Payload, Stored};
use super::{fatbin, ptx, tile};
use crate::binary::content::in_parallel;
use crate::binary::fault::{Fault, Read};
use crate::binary::source::Cursor;
use crate::binary::{Image, ImageKind, Kernel, Module, Wanted, limits, symbol};

/// Payloads from a stream wait in memory until there are enough to keep all cores busy.
const BATCH_BYTES: u64 = 32 << 20;
const NAMES_READ_AHEAD: usize = 8 << 10;

/// A module, and where it lies.
pub(in crate::binary) struct Found {
    pub place: Range<u64>,
    pub module: Module,
    /// An image that does not decode. That is an error only if the module turns out to count.
    pub fault: Option<Fault>,
    /// Images that may give the kernels' names, in case they are needed.
    unnamed: Vec<Waiting>,
    has_opaque_code: bool,
}

/// An entry's payload, with the images of interest in it: their index in the module, and their place.
#[derive(Clone)]
struct Waiting {
    stored: Stored,
    payload: Arc<Payload>,
    images: Vec<(usize, Range<usize>)>,
}

impl Found {
    fn new(place: Range<u64>) -> Self {
        Self {
            place,
            module: Module::default(),
            fault: None,
            unnamed: Vec::new(),
            has_opaque_code: false,
        }
    }

    /// Reads images until one has kernels. A module whose images all have none is empty.
    pub(in crate::binary) fn read_names(&mut self, how_many: HowMany) {
        let mut candidates = std::mem::take(&mut self.unnamed);
        // PTX must be decoded whole, and a cubin only at its front.
        candidates.sort_by_key(|waiting| !self.is_lone_sass(&waiting.images));
        for waiting in candidates {
            if !self.module.kernel_names.is_empty() {
                break;
            }
            let names = self.names_in(&waiting, how_many);
            self.note(names, waiting.images[0].0);
        }
        let module = &mut self.module;
        let is_unknown = |image: &Image| matches!(image.kind, ImageKind::Unknown(_));
        module.is_empty = module.kernel_names.is_empty()
            && !self.has_opaque_code
            && !module.images.iter().any(is_unknown)
            && (module.images.is_empty() || module.codes().next().is_some());
    }

    fn is_lone_sass(&self, images: &[(usize, Range<usize>)]) -> bool {
        let image = &self.module.images[images[0].0];
        matches!(image.kind, ImageKind::Sass(_)) && !image.is_grouped
    }

    fn names_in(&mut self, waiting: &Waiting, how_many: HowMany) -> Read<Names> {
        if self.is_lone_sass(&waiting.images) {
            return match &*waiting.payload {
                Payload::InMemory(bytes) => front_names(waiting.stored, &mut &bytes[..], how_many),
                Payload::OnDisk(span) => {
                    let mut input = BufReader::with_capacity(NAMES_READ_AHEAD, span.clone());
                    front_names(waiting.stored, &mut input, how_many)
                }
            };
        }
        let mut room = Buffers::default();
        let bytes = waiting.stored.decode(&waiting.payload, &mut room)?;
        let mut names = Names::default();
        for (index, place) in &waiting.images {
            let image = &bytes[place.clone()];
            match self.module.images[*index].kind {
                _ if !names.kernels.is_empty() => break,
                ImageKind::Sass(_) => names = cubin::names(image)?,
                ImageKind::Ptx(..) => names.kernels = ptx::kernel_names(image),
                _ => match tile::kernel_names(image) {
                    Some(kernels) => names.kernels = kernels,
                    None => self.has_opaque_code = true,
                },
            }
        }
        Ok(names)
    }

    fn note(&mut self, names: Read<Names>, image: usize) {
        match names {
            Ok(names) => {
                self.module.kernel_names = names.kernels;
                self.module.toolkit = self.module.toolkit.max(names.toolkit);
            }
            Err(fault) => self.blame(fault, image),
        }
    }

    fn blame(&mut self, fault: Fault, image: usize) {
        let image = self.module.images[image].kind;
        let start = self.place.start;
        let place = format!("in the {image} image of the fat binary at offset {start:#x}");
        self.fault.get_or_insert(fault.at(place));
    }
}

fn front_names(stored: Stored, input: &mut dyn BufRead, how_many: HowMany) -> Read<Names> {
    cubin::names_from_front(&mut stored.front(input)?, how_many)
}

/// Collects the modules of one binary.
pub(in crate::binary) struct Modules<'a> {
    wanted: &'a Wanted<'a>,
    pub found: Vec<Found>,
    items: usize,
    /// SASS whose resources are wanted, with the index of its module.
    undecoded: Vec<(usize, Waiting)>,
    bytes_in_memory: u64,
    idle_buffers: Mutex<Vec<Buffers>>,
}

impl<'a> Modules<'a> {
    pub(in crate::binary) fn new(wanted: &'a Wanted<'a>) -> Self {
        Self {
            wanted,
            found: Vec::new(),
            items: 0,
            undecoded: Vec::new(),
            bytes_in_memory: 0,
            idle_buffers: Mutex::default(),
        }
    }

    /// Counts something that takes memory.
    pub(in crate::binary) fn count(&mut self, items: usize) -> Read<()> {
        self.items += items;
        if self.items > limits::ITEMS_IN_BINARY {
            let most = limits::ITEMS_IN_BINARY;
            return Err(Fault::past_limit(format!("it has over {most} images")));
        }
        Ok(())
    }

    /// Reads the container at the cursor, which must end before `limit`.
    pub(in crate::binary) fn read(&mut self, cursor: &mut Cursor<'_>, limit: u64) -> Read<()> {
        let start = cursor.position();
        let end = fatbin::enter_container(cursor, limit)?;
        self.count(1)?;
        let (mut found, mut to_decode) = (Found::new(start..end), Vec::new());
        while cursor.position() < end {
            let entry = fatbin::next_entry(cursor, end)?;
            let next = entry.end;
            self.count(entry.images.len())?;
            self.add_entry(entry, cursor, &mut found, &mut to_decode)?;
            cursor.skip_to(next)?;
        }
        self.add(found, to_decode, cursor);
        Ok(())
    }

    /// Reads a cubin or PTX file as a module of one image.
    pub(in crate::binary) fn read_loose(
        &mut self,
        cursor: &mut Cursor<'_>,
        kind_of: impl FnOnce(&[u8]) -> Read<ImageKind>,
    ) -> Read<()> {
        let mut bytes = Vec::new();
        let most = limits::IMAGE_BYTES;
        if cursor.len() > Some(most) || cursor.take(most + 1).read_to_end(&mut bytes)? as u64 > most
        {
            return Err(Fault::past_limit(format!("it has over {most} bytes")));
        }
        let len = bytes.len() as u64;
        let image = Image {
            bytes: len,
            ..Image::new(kind_of(&bytes)?)
        };
        let entry = fatbin::Entry {
            stored: Stored {
                packing: Packing::None,
                len,
                decoded_len: len,
            },
            end: len,
            images: vec![(image, 0..bytes.len())],
            identifier: None,
        };
        let mut bytes = &bytes[..];
        let mut again = Cursor::stream(&mut bytes, Some(len));
        let (mut found, mut to_decode) = (Found::new(0..len), Vec::new());
        self.add_entry(entry, &mut again, &mut found, &mut to_decode)?;
        self.add(found, to_decode, cursor);
        Ok(())
    }

    fn add_entry(
        &self,
        entry: fatbin::Entry,
        cursor: &mut Cursor<'_>,
        found: &mut Found,
        to_decode: &mut Vec<Waiting>,
    ) -> Read<()> {
        let (module, stored) = (&mut found.module, entry.stored);
        module.source = module.source.take().or(entry.identifier);
        let mut images = Vec::new();
        for (image, place) in entry.images {
            images.extend(image.code().map(|_| (module.images.len(), place)));
            module.images.push(image);
        }
        if images.is_empty() || stored.packing == Packing::Opaque {
            found.has_opaque_code |= !images.is_empty();
            return Ok(());
        }
        let wants_names = self.wanted.names.is_some() && module.kernel_names.is_empty();
        let is_chosen = |(index, _): &(usize, _)| self.wanted.has_resources_of(module, *index);
        let wants_resources = images.iter().any(is_chosen);
        let is_passing = cursor.span().is_none();
        if wants_names && !wants_resources && is_passing && found.is_lone_sass(&images) {
            let names = front_names(stored, &mut cursor.take(stored.len), HowMany::All);
            found.note(names, images[0].0);
        } else if wants_names || wants_resources {
            let waiting = Waiting {
                stored,
                payload: Arc::new(stored.take(cursor)?),
                images,
            };
            found.unnamed.extend(wants_names.then(|| waiting.clone()));
            to_decode.extend(wants_resources.then_some(waiting));
        }
        Ok(())
    }

    fn add(&mut self, mut found: Found, to_decode: Vec<Waiting>, cursor: &Cursor<'_>) {
        if self.wanted.names.is_some() && cursor.span().is_none() {
            found.read_names(HowMany::All);
        }
        for mut waiting in to_decode {
            // A later image may suit the GPU better.
            let is_chosen = |index| self.wanted.has_resources_of(&found.module, index);
            waiting.images.retain(|(index, _)| is_chosen(*index));
            if !waiting.images.is_empty() {
                if let Payload::InMemory(bytes) = &*waiting.payload {
                    self.bytes_in_memory += bytes.len() as u64;
                }
                self.undecoded.push((self.found.len(), waiting));
            }
        }
        self.found.push(found);
        if self.bytes_in_memory > BATCH_BYTES {
            self.decode_waiting();
        }
    }

    fn decode_waiting(&mut self) {
        let batch = std::mem::take(&mut self.undecoded);
        self.bytes_in_memory = 0;
        let idle = || (self.idle_buffers.lock()).unwrap_or_else(PoisonError::into_inner);
        let decode = |(module, waiting): &(usize, Waiting)| {
            let mut room = idle().pop().unwrap_or_default();
            let kernels = self.kernels(&self.found[*module].module, waiting, &mut room);
            idle().push(room);
            kernels
        };
        let outcomes = in_parallel(&batch, |(_, waiting)| waiting.stored.decoded_len, decode);
        for ((module, waiting), outcome) in batch.iter().zip(outcomes) {
            let found = &mut self.found[*module];
            match outcome {
                Ok(per_image) => {
                    for ((index, _), kernels) in waiting.images.iter().zip(per_image) {
                        found.module.images[*index].kernels = kernels;
                    }
                }
                Err(fault) => found.blame(fault, waiting.images[0].0),
            }
        }
    }

    fn kernels(&self, module: &Module, of: &Waiting, room: &mut Buffers) -> Read<Vec<Vec<Kernel>>> {
        let bytes = of.stored.decode(&of.payload, room)?;
        let kernels = |(index, place): &(usize, Range<usize>)| match module.images[*index].kind {
            ImageKind::Sass(code) => cubin::kernels(&bytes[place.clone()], code),
            _ => Ok(Vec::new()),
        };
        of.images.iter().map(kernels).collect()
    }

    pub(in crate::binary) fn finish(mut self) -> Vec<Found> {
        if !self.undecoded.is_empty() {
            self.decode_waiting();
        }
        if self.wanted.resources.is_some() {
            let modules = self.found.par_iter_mut().with_max_len(1);
            modules.for_each(|found| demangle(&mut found.module));
        }
        self.found
    }
}

/// Each symbol once, as the images of a module have much the same kernels.
fn demangle(module: &mut Module) {
    let mut known = foldhash::HashMap::<&str, &str>::default();
    for Kernel { symbol, name, .. } in module
        .images
        .iter_mut()
        .flat_map(|image| &mut image.kernels)
    {
        *name = known
            .get(symbol.as_str())
            .map_or_else(|| symbol::demangle(symbol), |name| (*name).to_owned());
        known.insert(symbol, name);
    }
}
