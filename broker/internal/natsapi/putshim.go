package natsapi

import (
	"github.com/holdfast/holdfast/broker/internal/catalog"
	"github.com/holdfast/holdfast/internal/queueconf"
)

func streamOf(*catalog.Listing) *queueconf.Stream { return nil }
func maxPerSubjectOf(*catalog.Listing) int64      { return 0 }
