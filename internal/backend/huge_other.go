//go:build !linux

package backend

import "unsafe"

func adviseHuge(unsafe.Pointer, int) {}
