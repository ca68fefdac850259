# Shaped like Caffe's build: settings come from Makefile.config, and objects depend
# on neither that file nor the headers.
include Makefile.config

BUILD_DIR := .build_release
LIBRARY := $(BUILD_DIR)/lib/libminicaffe.so

CU_OBJS := $(patsubst %.cu,$(BUILD_DIR)/cuda/%.o,$(wildcard src/*.cu))
CXX_OBJS := $(patsubst %.cpp,$(BUILD_DIR)/%.o,$(wildcard src/*.cpp))

COMMON_FLAGS := -O2 -Iinclude
LDFLAGS += -L$(CUDA_DIR)/lib64 -L$(CUDA_DIR)/lib
LDLIBS += -lcudart_static -ldl -lrt -lpthread

.PHONY: all clean

all: $(LIBRARY)

$(LIBRARY): $(CU_OBJS) $(CXX_OBJS)
	@echo LD $@
	@mkdir -p $(@D)
	@$(CXX) -shared -o $@ $^ $(LDFLAGS) $(LDLIBS)

$(BUILD_DIR)/cuda/%.o: %.cu
	@echo NVCC $<
	@mkdir -p $(@D)
	@$(CUDA_DIR)/bin/nvcc -ccbin=$(CXX) -Xcompiler -fPIC -Wno-deprecated-gpu-targets \
		$(COMMON_FLAGS) $(CUDA_ARCH) -c $< -o $@

$(BUILD_DIR)/%.o: %.cpp
	@echo CXX $<
	@mkdir -p $(@D)
	@$(CXX) -fPIC $(COMMON_FLAGS) -c $< -o $@

clean:
	rm -rf $(BUILD_DIR)
