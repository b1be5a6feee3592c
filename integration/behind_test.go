package integration

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"ztfs/integration/internal/harness"
)

func TestATrainersStateStaysBehindAfterAStep(t *testing.T) {
	s := withFolder(harness.New(t))
	s.Run("echo state > src/optimizer.pt; echo {} > src/trainer_state.json")
	s.Run("ztfs convert src copy/; test -e copy/optimizer.pt")
	said := s.Run("ztfs convert src wide/ --dtype float64").Stderr
	assert.Contains(t, said, "left out optimizer.pt, trainer_state.json")
	s.Run("ztfs convert src renamed/ --rename s/embed/e/")
	s.Run("test -e wide/config.json -a ! -e wide/optimizer.pt -a ! -e renamed/optimizer.pt")
}
