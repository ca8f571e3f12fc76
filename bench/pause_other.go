//go:build !unix

package main

import "os"

// setPaused has no signal to send here: an idle child's threads spin until they park themselves.
func setPaused(*os.Process, bool) error { return nil }
