// Package lookup remembers what a service has said of its streams, hubs or topics.
package lookup

import "sync"

// Cache is safe for concurrent use. Its zero value is empty.
type Cache[T any] struct {
	asking sync.Mutex
	known  sync.Map
}

// Get calls ask unless it has succeeded for this name. A known name never waits for another's ask.
func (c *Cache[T]) Get(name string, ask func() (T, error)) (T, error) {
	if known, ok := c.known.Load(name); ok {
		return known.(T), nil
	}
	c.asking.Lock()
	defer c.asking.Unlock()
	if known, ok := c.known.Load(name); ok {
		return known.(T), nil
	}
	answer, err := ask()
	if err == nil {
		c.known.Store(name, answer)
	}
	return answer, err
}
