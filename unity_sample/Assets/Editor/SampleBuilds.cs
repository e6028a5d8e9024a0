using UnityEditor;
using UnityEditor.Build;
using UnityEditor.Build.Reporting;

namespace Playbridge.Sample
{
    /// <summary>Builds a player for each scene, as Builds/NAME/NAME, for the active desktop platform.</summary>
    public static class SampleBuilds
    {
        [MenuItem("Playbridge/Build Players")]
        public static void Build()
        {
            var target = EditorUserBuildSettings.activeBuildTarget;
            var extension = target switch
            {
                BuildTarget.StandaloneLinux64 => "x86_64",
                BuildTarget.StandaloneOSX => "app",
                BuildTarget.StandaloneWindows64 => "exe",
                _ => throw new BuildFailedException($"Can't train on {target}: switch to Linux, macOS or 64-bit Windows."),
            };

            SampleScenes.CreateMissing();
            foreach (var name in SampleScenes.Names)
            {
                var report = BuildPipeline.BuildPlayer(new BuildPlayerOptions
                {
                    scenes = new[] { SampleScenes.PathOf(name) },
                    locationPathName = $"Builds/{name}/{name}.{extension}",
                    target = target,
                });
                // In batch mode, an exception is what makes Unity exit with status 1.
                if (report.summary.result != BuildResult.Succeeded)
                    throw new BuildFailedException($"The build of {name} ended as {report.summary.result}.");
            }
        }
    }
}
