package backend

import (
	"os"
	"unsafe"

	"golang.org/x/sys/unix"
)

// hugeFrom is the size from which storage is sure to span a whole 2 MiB page.
const hugeFrom = 4 << 20

// adviseHuge asks for huge pages, which spare large products most of their TLB misses.
func adviseHuge(p unsafe.Pointer, bytes int) {
	if bytes >= hugeFrom {
		skip := int(-uintptr(p) & uintptr(os.Getpagesize()-1))
		_ = unix.Madvise(unsafe.Slice((*byte)(p), bytes)[skip:], unix.MADV_HUGEPAGE) // only advice
	}
}
