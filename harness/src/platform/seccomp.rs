//! seccomp_unotify(2): a filter that stops chosen system calls until a listener answers. All of the harness's `unsafe`
//! is here.
#![allow(unsafe_code)]

use std::io;
use std::mem::{offset_of, zeroed};
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};

use libc::{c_long, seccomp_data, seccomp_notif, seccomp_notif_resp, sock_filter, sock_fprog};
use rustix::event::{PollFd, PollFlags};

/// Hears of each stopped call of the threads and processes that inherit one filter.
pub struct Listener(OwnedFd);

impl Listener {
    /// Puts the calling thread, and all that it starts from now on, under a filter that stops these calls. Another
    /// thread must answer them. It needs Linux 5.19, from which a signal no longer interrupts a call that is held.
    pub fn install(stopped: &[c_long]) -> io::Result<Self> {
        let mut filter = program(stopped);
        let program = sock_fprog { len: filter.len() as u16, filter: filter.as_mut_ptr() };
        let flags = libc::SECCOMP_FILTER_FLAG_NEW_LISTENER | libc::SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV;
        rustix::thread::set_no_new_privs(true)?;
        // SAFETY: the kernel only reads `program` and the instructions that it points to, which both outlive the call.
        match unsafe { libc::syscall(libc::SYS_seccomp, libc::SECCOMP_SET_MODE_FILTER, flags, &program) } {
            -1 => Err(io::Error::last_os_error()),
            // SAFETY: with `NEW_LISTENER`, the result is a new descriptor that nothing else owns.
            descriptor => Ok(Self(unsafe { OwnedFd::from_raw_fd(descriptor as i32) })),
        }
    }

    /// Waits for the next stopped call. None once nothing is left under the filter.
    pub fn receive(&self) -> Option<seccomp_notif> {
        loop {
            let mut polled = [PollFd::new(&self.0, PollFlags::IN)];
            rustix::io::retry_on_intr(|| rustix::event::poll(&mut polled, None)).ok()?;
            if polled[0].revents().contains(PollFlags::HUP) {
                return None;
            }
            // SAFETY: it is plain integers, and the kernel demands that they are all zero.
            let mut notice: seccomp_notif = unsafe { zeroed() };
            // SAFETY: this request writes one `seccomp_notif`. It fails if the caller has been killed meanwhile.
            if unsafe { libc::ioctl(self.0.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_RECV, &mut notice) } == 0 {
                return Some(notice);
            }
        }
    }

    /// Lets a stopped call go on, or makes it return `errno` without having happened.
    pub fn answer(&self, id: u64, errno: Option<i32>) {
        let flags = if errno.is_none() { libc::SECCOMP_USER_NOTIF_FLAG_CONTINUE as u32 } else { 0 };
        let mut answer = seccomp_notif_resp { id, val: 0, error: -errno.unwrap_or(0), flags };
        // SAFETY: this request reads one `seccomp_notif_resp`. It fails if the caller has been killed meanwhile.
        while unsafe { libc::ioctl(self.0.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_SEND, &mut answer) } != 0
            && io::Error::last_os_error().kind() == io::ErrorKind::Interrupted
        {}
    }
}

fn program(stopped: &[c_long]) -> Vec<sock_filter> {
    let instruction = |code: u32, k: u32, jt, jf| sock_filter { code: code as u16, jt, jf, k };
    let load = |offset: usize| instruction(libc::BPF_LD | libc::BPF_W | libc::BPF_ABS, offset as u32, 0, 0);
    let skip = |value: u32, if_equal, otherwise| instruction(libc::BPF_JMP | libc::BPF_JEQ, value, if_equal, otherwise);
    let decide = |action: u32| instruction(libc::BPF_RET, action, 0, 0);
    let allow = decide(libc::SECCOMP_RET_ALLOW);

    let mut program = vec![load(offset_of!(seccomp_data, arch)), skip(AUDIT_ARCH, 1, 0), allow];
    program.push(load(offset_of!(seccomp_data, nr)));
    program.extend(stopped.iter().flat_map(|call| [skip(*call as u32, 0, 1), decide(libc::SECCOMP_RET_USER_NOTIF)]));
    // What goes through a ring or the kernel's older queue cannot be seen. Without those, a runtime makes ordinary calls.
    let no_such_call = decide(libc::SECCOMP_RET_ERRNO | libc::ENOSYS as u32);
    for call in [libc::SYS_io_uring_setup, libc::SYS_io_setup] {
        program.extend([skip(call as u32, 0, 1), no_such_call]);
    }
    // Only root can read the arguments of a process that is not dumpable, so that request succeeds and does nothing.
    program.extend([skip(libc::SYS_prctl as u32, 0, 3), load(offset_of!(seccomp_data, args))]);
    program.extend([skip(libc::PR_SET_DUMPABLE as u32, 0, 1), decide(libc::SECCOMP_RET_ERRNO), allow]);
    program
}

/// `AUDIT_ARCH_X86_64` or `AUDIT_ARCH_AARCH64`. A program for another architecture numbers its calls otherwise.
const AUDIT_ARCH: u32 = if cfg!(target_arch = "x86_64") { 0xc000_003e } else { 0xc000_00b7 };
