package backup

import (
	"time"

	"github.com/holdfast/holdfast/broker/internal/catalog"
	"github.com/holdfast/holdfast/broker/internal/queue"
)

// firstSettings returns the settings of a queue's first page, and the groups that are left for later pages.
//
// It leaves out what a restore does not keep, and holds the groups if they are few. So a queue that
// uses nothing of feature level 2 can be restored into any cluster.
func firstSettings(def *queue.Definition, room int) (settings []byte, left []queue.GroupSpec, err error) {
	spec, err := def.Spec()
	if err != nil {
		return nil, nil, err
	}
	spec.Created = time.Time{}
	for i := range spec.Groups {
		spec.Groups[i] = spec.Groups[i].Lasting()
	}
	if len(spec.Groups) <= catalog.FewGroups {
		// A spec that was stored whole may be as large as a cluster lets one be.
		if whole := spec.Encode(); len(whole) <= max(room/4, len(def.Source)) {
			return whole, nil, nil
		}
	}
	return spec.WithGroups(nil).Encode(), spec.Groups, nil
}

// packGroups encodes as many groups as there is room for, and at least one.
func packGroups(groups []queue.GroupSpec, room int) (settings []byte, left []queue.GroupSpec) {
	for separator := byte('['); len(groups) > 0; separator, groups = ',', groups[1:] {
		encoded := groups[0].Encode()
		if len(settings) > 0 && len(settings)+len(encoded)+len(",]") > room {
			break
		}
		settings = append(append(settings, separator), encoded...)
	}
	return append(settings, ']'), groups
}
