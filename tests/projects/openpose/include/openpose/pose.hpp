// Its folder marks an OpenPose checkout.
