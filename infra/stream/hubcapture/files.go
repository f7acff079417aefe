package hubcapture

import (
	"context"
	"fmt"
	"io"
	"io/fs"
	"os"
)

// Files is a folder or a blob container.
type Files interface {
	// List visits every file, by its path below the root.
	List(ctx context.Context, visit func(name string, size int64)) error
	Read(ctx context.Context, name string) (io.ReadCloser, error)
}

// Folder is a local folder.
type Folder string

// List implements Files.
func (f Folder) List(_ context.Context, visit func(name string, size int64)) error {
	err := fs.WalkDir(os.DirFS(string(f)), ".", func(name string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		info, err := entry.Info()
		if err == nil {
			visit(name, info.Size())
		}
		return err
	})
	if err != nil {
		return fmt.Errorf("listing Capture's files in %s: %w", f, err)
	}
	return nil
}

// Read implements Files.
func (f Folder) Read(_ context.Context, name string) (io.ReadCloser, error) {
	return os.DirFS(string(f)).Open(name)
}
