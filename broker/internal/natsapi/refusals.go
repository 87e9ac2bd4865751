package natsapi

import (
	"maps"
	"sync"

	"github.com/holdfast/holdfast/internal/wire"
)

// refusals counts refused puts by their code.
type refusals struct {
	mu     sync.Mutex
	byCode map[wire.Code]uint64
}

func (r *refusals) add(code wire.Code, count int) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.byCode == nil {
		r.byCode = map[wire.Code]uint64{}
	}
	r.byCode[code] += uint64(count)
}

func (r *refusals) counts() map[wire.Code]uint64 {
	r.mu.Lock()
	defer r.mu.Unlock()
	return maps.Clone(r.byCode)
}
