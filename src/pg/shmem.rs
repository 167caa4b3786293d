//! One area of shared memory: a header and an array, both made of atomics.

use bytemuck::Zeroable;
use pgrx::pg_sys;

use super::Local;
use super::error::boundary;

struct Area {
    size: fn() -> usize,
    address: *mut u8,
    next_request: pg_sys::shmem_request_hook_type,
    next_startup: pg_sys::shmem_startup_hook_type,
}

static AREA: Local<Option<Area>> = Local::new(None);

/// The layout of the area. Only one type may implement this.
pub trait Layout {
    type Header: Zeroable + Sync + 'static;
    type Element: Zeroable + Sync + 'static;

    /// The same in every process of the server.
    fn length() -> usize;
}

fn array_offset<L: Layout>() -> usize {
    size_of::<L::Header>().next_multiple_of(align_of::<L::Element>())
}

/// Asks for the area, while the library is being preloaded.
pub fn request<L: Layout>() {
    // SAFETY: chains two hooks, in the postmaster.
    unsafe {
        AREA.replace(Some(Area {
            size: || array_offset::<L>() + L::length() * size_of::<L::Element>(),
            address: std::ptr::null_mut(),
            next_request: (&raw mut pg_sys::shmem_request_hook).replace(Some(on_request)),
            next_startup: (&raw mut pg_sys::shmem_startup_hook).replace(Some(on_startup)),
        }));
    }
}

/// The area, unless the library was not preloaded.
pub fn get<L: Layout>() -> Option<(&'static L::Header, &'static [L::Element])> {
    let address =
        AREA.with(|area| area.as_ref().map(|area| area.address)).filter(|a| !a.is_null())?;
    // SAFETY: the area has this layout, started as zeroes, and is changed only through atomics.
    unsafe {
        let array = address.add(array_offset::<L>()).cast();
        Some((&*address.cast(), std::slice::from_raw_parts(array, L::length())))
    }
}

unsafe extern "C-unwind" fn on_request() {
    let Some((next, size)) = AREA.with(|area| area.as_ref().map(|a| (a.next_request, a.size)))
    else {
        return;
    };
    // SAFETY: the frame owns nothing.
    unsafe {
        if let Some(next) = next {
            next();
        }
        boundary(|| {
            pg_sys::RequestAddinShmemSpace(size());
            Ok(())
        });
    }
}

unsafe extern "C-unwind" fn on_startup() {
    let Some((next, size)) = AREA.with(|area| area.as_ref().map(|a| (a.next_startup, a.size)))
    else {
        return;
    };
    // SAFETY: only the postmaster runs while the area is made, at start and after a crash.
    unsafe {
        if let Some(next) = next {
            next();
        }
        boundary(|| {
            let mut existed = false;
            let address =
                pg_sys::ShmemInitStruct(c"pg_cdc".as_ptr(), size(), &mut existed).cast::<u8>();
            if !existed {
                address.write_bytes(0, size());
            }
            AREA.with(|area| area.as_mut().map(|area| area.address = address));
            Ok(())
        });
    }
}
