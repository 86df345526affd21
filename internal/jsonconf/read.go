package jsonconf

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
)

// ErrTooLarge reports a document of more than MaxSize bytes.
var ErrTooLarge = fmt.Errorf("it is too large; the limit is %d MiB", MaxSize>>20)

// Read reads a document. It gives up once there is more than MaxSize, so a
// stream without an end costs no more than that.
func Read(r io.Reader) ([]byte, error) {
	data, err := io.ReadAll(io.LimitReader(r, MaxSize+1))
	if len(data) > MaxSize {
		return nil, ErrTooLarge
	}
	return data, err
}

// ReadFile is Read for a file. Its errors are of type *fs.PathError.
func ReadFile(path string) ([]byte, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	data, err := Read(file)
	if errors.Is(err, ErrTooLarge) {
		err = &fs.PathError{Op: "read", Path: path, Err: err}
	}
	return data, err
}
